"""The built-in heads on maps and on images."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

import fslib
from fslib.models import DN4, HEADS, MAML, Conv4
from fslib.models.head import infer


@pytest.mark.parametrize("method", [name for name in HEADS if HEADS[name].INPUT != "vectors"])
def test_it_learns_easy_classes_and_sees_neither_other_queries_nor_the_order_of_classes(tiny, method):
    model = fslib.train(tiny.but(method=method, head_steps=80 if method == "relation" else 4))
    assert fslib.evaluate(model).row["accuracy"] > 40  # chance is 20

    task = model.features.task(model.data.samplers["test"].draw(0, range(2), 3, 2, 3))
    before = {name: value.clone() for name, value in model.head.state_dict().items()}
    scores, order = infer(model.head, task), torch.tensor([2, 0, 1])
    alone = infer(model.head, replace(task, query=task.query[:, :1]))
    renamed = infer(model.head, replace(task, labels=order[task.labels]))
    torch.testing.assert_close((alone, renamed[..., order]), (scores[:, :1], scores), atol=2e-3, rtol=1e-3)
    torch.testing.assert_close(model.head.state_dict(), before, atol=0, rtol=0)


def test_dn4_pools_the_local_features_of_all_of_a_class_s_supports():
    head = DN4(fslib.Blueprint(torch.zeros(1, 1), torch.zeros(1, 1), options={"neighbours": 1}, map_shape=(3, 1, 2)))
    red, green, blue = torch.eye(3)
    images = torch.stack(
        [torch.stack(pair, 1)[:, None] for pair in [(red, red), (green, green), (red, blue), (green, red)]]
    )
    task = fslib.Task(images[None, :3], torch.tensor([[0, 0, 1]]), images[None, 3:], torch.zeros(1, 2, 1))
    assert (head.eval()(task) / head.log_scale.exp())[0, 0].tolist() == pytest.approx([1, 0.5], abs=1e-4)


def test_mamls_gradient_is_that_of_the_queries_loss_at_the_adapted_weights():
    torch.manual_seed(0)
    backbone = Conv4(width=4, whitened=True).eval()
    head = MAML(fslib.Blueprint(torch.zeros(1, 1), torch.zeros(1, 40), options={"steps": 2}, backbone=backbone))
    support, query, labels = torch.randn(2, 3, 16, 16), torch.randn(2, 3, 16, 16), torch.arange(2)
    head.train().loss(
        fslib.Task(support[None], labels[None], query[None], torch.zeros(1, 2, 1)), labels[None]
    ).backward()
    found, classifier = backbone.last.weight.grad.clone(), torch.zeros(40, 2, requires_grad=True)

    optimiser = torch.optim.SGD([classifier, *backbone.parameters()], 0.01)
    for images in (support, support, query):
        optimiser.zero_grad()
        F.cross_entropy(30 * backbone(images) @ classifier, labels).backward()
        optimiser.step()
    torch.testing.assert_close(found, backbone.last.weight.grad, atol=1e-5, rtol=1e-3)
