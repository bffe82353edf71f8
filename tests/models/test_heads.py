"""What must hold of every method."""

from dataclasses import fields, replace
from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F

from fslib import InputError
from fslib.models import HEADS
from fslib.models.head import Blueprint, Task
from fslib.models.layers import unit


@pytest.fixture(params=[name for name in HEADS if HEADS[name].INPUT == "vectors"])
def head(request):
    torch.manual_seed(0)
    head = HEADS[request.param](Blueprint(unit(torch.randn(9, 6)), 0.3 * unit(torch.randn(9, 16))))
    for parameter in head.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return head.eval().requires_grad_(False)


@pytest.fixture
def task():
    """Two 3-way episodes with unequal shots. Query j belongs to class j % 3."""
    torch.manual_seed(1)
    centres, labels = torch.randn(2, 3, 16), torch.tensor([0, 0, 1, 2, 2, 2])
    support, query = (unit(centres[:, y] + 0.25 * torch.randn(2, len(y), 16)) for y in (labels, torch.arange(9) % 3))
    return Task(support, labels.repeat(2, 1), query, unit(torch.randn(2, 3, 6)))


def close(a, b):
    torch.testing.assert_close(a, b, atol=2e-3, rtol=1e-3)


def test_it_solves_an_easy_episode(head, task):
    assert head(task).argmax(-1).tolist() == [[0, 1, 2] * 3] * 2


def test_permuting_queries_permutes_the_output(head, task):
    order = torch.randperm(9)
    close(head(replace(task, query=task.query[:, order])), head(task)[:, order])


def test_permuting_classes_permutes_the_output(head, task):
    order, supports = torch.tensor([2, 0, 1]), torch.randperm(6)
    renamed = Task(
        task.support[:, supports], order.argsort()[task.labels[:, supports]], task.query, task.names[:, order]
    )
    close(head(renamed), head(task)[..., order])


def test_episodes_of_a_batch_do_not_meet(head, task):
    close(head(Task(task.support[1:], task.labels[1:], task.query[1:], task.names[1:])), head(task)[1:])


def test_inductive_is_one_query_at_a_time(head, task):
    close(
        head.forward_inductive(task),
        torch.cat([head(replace(task, query=query)) for query in task.query.split(1, 1)], 1),
    )


def test_it_declares_what_it_uses(head, task):
    scores = head(task)
    assert (
        not torch.allclose(head(replace(task, query=task.query[:, :2])), scores[:, :2], atol=1e-4)
    ) == head.TRANSDUCTIVE
    assert (not torch.equal(head(replace(task, names=task.names.flip(1))), scores)) == head.NAMES


def test_evaluation_changes_no_weight_or_buffer(head, task):
    before = {name: value.clone() for name, value in head.state_dict().items()}
    head(task), head.forward_inductive(task)
    assert all(torch.equal(value, before[name]) for name, value in head.state_dict().items())


def test_identical_images_and_missing_names_give_numbers(head, task):
    same = replace(task, support=unit(torch.ones(2, 6, 16)), query=unit(torch.ones(2, 1, 16)), names=0 * task.names)
    assert head(same).isfinite().all()


def test_a_task_has_no_place_for_query_labels_or_names():
    assert {x.name for x in fields(Task)} == {"support", "labels", "query", "names", "noise", "pooled", "unlabelled"}


def test_a_mistyped_option_is_refused():
    with pytest.raises(InputError, match="Did you mean 'alpha'"):
        HEADS["tpn"].resolve({"alhpa": 0.5})


def built(name, **options):
    torch.manual_seed(0)
    return HEADS[name](Blueprint(unit(torch.randn(9, 6)), 0.3 * unit(torch.randn(9, 16)), options=options)).eval()


@pytest.mark.parametrize("alpha", [0.5, 1, 3])
def test_alpha_tim_minimises_the_loss_of_its_paper(task, alpha):
    def entropy(p):
        return -(p * p.log()).sum(-1) if alpha == 1 else (1 - (p**alpha).sum(-1)) / (alpha - 1)

    def logits(x):
        return -5 / 2 * (x[:, None] - weights).square().sum(-1)

    weights = task.class_means(task.support)[0].clone().requires_grad_()
    optimiser = torch.optim.Adam([weights], 2.5e-3)
    for _ in range(40):
        belief = logits(task.query[0]).softmax(1)
        information = entropy(belief.mean(0)) - entropy(belief).mean()
        optimiser.zero_grad()
        (F.cross_entropy(logits(task.support[0]), task.labels[0]) - information).backward()
        optimiser.step()
    close(built("alpha-tim", alpha=alpha, scale=5)(task)[0].log_softmax(1), logits(task.query[0]).log_softmax(1))


def test_the_gnn_s_edge_network_has_the_layers_of_its_paper():
    layers = [each for each in built("gnn", edge_width=96).edges[0] if isinstance(each, torch.nn.Linear)]
    assert [(each.in_features, each.out_features) for each in layers] == list(pairwise([16, 192, 192, 96, 96, 1]))


def test_tpn_with_an_alpha_of_zero_is_the_limit_of_small_ones(task):
    limit, near = (built("tpn", alpha=alpha)(task).softmax(-1) for alpha in (0, 1e-3))
    close(limit, near)
    assert limit.argmax(-1).tolist() == [[0, 1, 2] * 3] * 2


def test_only_with_even_does_hybrid_plus_plus_share_the_queries_out(task):
    lopsided = replace(task, query=task.query[:, [0, 3, 6, 0, 3, 6, 0, 1, 2]])
    free, even = (built("hybrid++", even=value) for value in (0, 1))
    assert free(lopsided).argmax(-1).tolist() == [[0] * 7 + [1, 2]] * 2
    assert (even(lopsided).softmax(-1).sum(1) - 3).abs().max() < 1.5
    assert even.forward_inductive(lopsided).argmax(-1).tolist() == [[0] * 7 + [1, 2]] * 2
    assert (free.training_options["unbalanced"], even.training_options["unbalanced"]) == (1, 0)


def test_hybrid_plus_plus_trains_on_classes_that_have_lost_a_part_of_their_centre(task):
    task = Task(task.support[:1], task.labels[:1], task.query[:1], task.names[:1])
    truth, centres = torch.arange(9)[None] % 3, task.class_means(task.support)[0]
    head = HEADS["hybrid++"](Blueprint(unit(torch.randn(3, 6)), centres.flip(0), options={"shrink": 0.9})).eval()
    support, query = unit(task.support - 0.9 * centres[task.labels]), unit(task.query - 0.9 * centres[truth])
    close(head.loss(task, truth), F.cross_entropy(head(replace(task, support=support, query=query))[0], truth[0]))
