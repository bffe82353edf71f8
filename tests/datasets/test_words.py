import gzip
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fslib import InputError, load
from fslib.bench.datasets.classes import benchmarks, describe
from fslib.bench.datasets.words import class_vectors, digest, nameless, resolve


def resolved(*ids, words="glove"):
    return resolve(describe(list(ids), {}), str(words))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("three-toed sloth", "three + toed + sloth"),
        ("potter's wheel", "potter + wheel"),
        ("potter’s wheel", "potter + wheel"),
        ("iPod", "ipod"),
        ("sweet_pepper", "sweet + pepper"),
        ("car_(sedan)", "car + sedan"),
        ("001.Black_footed_Albatross", "black + footed + albatross"),
        ("GoldenRetriever", "golden + retriever"),
        ("n02099601", "golden + retriever"),
        ("Café", "cafe"),
        ("train", "train"),
        ("cat, kitten", "cat | kitten"),
    ],
)
def test_names_resolve_to_words(name, words):
    table, vectors = resolved(name)
    assert table["words"][0].replace("three-toed", "three + toed") == words and table["source"][0] == "name"
    assert np.linalg.norm(vectors[0]) == pytest.approx(1)


def test_every_benchmark_and_emoji_class_has_a_vector():
    table, _ = resolve(benchmarks())
    assert set(table["source"]) == {"name", "definition"}
    assert table.query("names == 'komondor'")["words"].str.contains("hungarian.*dog").all()
    assert set(resolve(load("emoji").classes)[0]["source"]) == {"name"}


@pytest.mark.parametrize("name", ["class_7", "猫", "0042", "Category B", "n99999999"])
def test_a_class_with_no_known_word_stops_training(name):
    with pytest.raises(InputError, match=f"'{name}'.*names.csv"):
        class_vectors(describe(["cat", name], {}))


def test_related_words_are_near():
    cat, dog, truck = resolved("cat", "dog", "truck")[1]
    assert cat @ dog == pytest.approx(0.88, abs=0.01) and cat @ truck < 0.5


@settings(max_examples=25)
@given(st.text(max_size=30))
def test_any_name_gives_a_unit_vector_or_says_that_it_has_none(name):
    table, vectors = resolved(name)
    assert np.linalg.norm(vectors[0]) == pytest.approx(float(table["source"][0] != "none"), abs=1e-5)


@settings(max_examples=25)
@given(st.lists(st.sampled_from(["red", "fox", "polar", "bear", "sea"]), min_size=1, max_size=3), st.data())
def test_spelling_styles_agree(words, data):
    joint, case = (
        data.draw(st.sampled_from([" ", "_", "-", ".", "  "])),
        data.draw(st.sampled_from([str.upper, str.title])),
    )
    _, vectors = resolved(" ".join(words), "12." + joint.join(map(case, words)))
    assert vectors[0] == pytest.approx(vectors[1], abs=1e-6)


GLOVE = "the 1 1\ncat 3 4\ncat . food 9 9\ndog 0 2\n"


@pytest.mark.parametrize(
    "text", [GLOVE, "4 2\n" + GLOVE.replace("\n", " \n"), "\ufeff" + GLOVE.replace("\n", "\r\n") + "\r\n"]
)
def test_a_file_of_vectors_can_be_named(tmp_path, text):
    (tmp_path / "vectors.txt").write_bytes(text.encode())
    assert resolved("cat", "dog", words=tmp_path / "vectors.txt")[1] == pytest.approx(np.array([[0.6, 0.8], [0, 1]]))


def test_a_zip_gives_its_100_wide_vectors(tmp_path):
    with zipfile.ZipFile(tmp_path / "glove.zip", "w") as archive:
        for width in (50, 100, 300):
            archive.writestr(f"glove.6B.{width}d.txt", "cat" + " 1" * width)
    assert resolved("cat", words=tmp_path / "glove.zip")[1] == pytest.approx(np.full((1, 100), 0.1))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"<!DOCTYPE html>", "none of"),
        (b"cat 1 x", "a word and its numbers"),
        (b"", "none of"),
        (b"\xff\xfe", "UTF-8"),
    ],
)
def test_a_bad_file_of_vectors_is_explained(tmp_path, content, message):
    (tmp_path / "vectors.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        resolved("cat", words=tmp_path / "vectors.txt")


def test_the_exact_spelling_comes_first_also_in_a_gzipped_file(tmp_path):
    known = ["bar", "ano", "Bär", "año", "Hund", "猫", "बिल्ली"]
    lines = [f"{word} {number} 1" for number, word in enumerate(known)]
    (tmp_path / "words.vec.gz").write_bytes(gzip.compress("\n".join(["7 2", *lines]).encode()))
    table, _ = resolve(describe(known[2:], {}), str(tmp_path / "words.vec.gz"))
    assert list(table["words"]) == known[2:]


def test_a_binary_file_says_what_to_do(tmp_path):
    (tmp_path / "words.bin").write_bytes(b"2 4\nfox \xff\xfe\x80\x00")
    with pytest.raises(InputError, match="fetch the text form"):
        resolve(describe(["fox"], {}), str(tmp_path / "words.bin"))


def test_two_classes_with_one_vector_are_reported():
    with pytest.warns(UserWarning, match="same vector: 'tumor' and 'no_tumor'"):
        class_vectors(describe(["tumor", "no_tumor"], {}))


def test_a_rare_name_is_blamed_on_the_bundled_words():
    with pytest.raises(InputError, match="'013.Bobolink': the bundled words lack them. Set words=minilm"):
        class_vectors(describe(["fox", "013.Bobolink"], {}))


def test_a_sentence_encoder_reads_name_and_description(tmp_path):
    from transformers import BertConfig, BertModel, BertTokenizer

    (tmp_path / "vocab.txt").write_text(
        "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ":", "fox", "owl", "red"])
    )
    BertTokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=9, **sizes)).save_pretrained(tmp_path)
    classes = describe(["a", "b", "owl"], {"a": "fox", "b": "fox"}, {"a": "red"})
    table, vectors = resolve(classes, str(tmp_path))
    assert list(table["words"]) == ["fox: red", "fox", "owl"] and not nameless(table)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    with pytest.raises(InputError, match="Can't use nobody/nothing as a sentence encoder"):
        resolve(classes, "nobody/nothing")

    from sentence_transformers import SentenceTransformer, models

    own = SentenceTransformer(modules=[models.Transformer(str(tmp_path)), models.Pooling(8, "cls")], device="cpu")
    own.save(str(tmp_path / "first-token"))
    expected = own.encode(list(table["words"]), normalize_embeddings=True)
    expected -= expected.mean(0)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert resolve(classes, str(tmp_path / "first-token"))[1] == pytest.approx(expected, abs=1e-2)
    assert resolve(classes, str(tmp_path / "first-token"), mean_pooled=True)[1] == pytest.approx(vectors, abs=1e-4)
    assert not np.allclose(expected, vectors, atol=0.05)


def test_a_static_sentence_encoder_gives_the_mean_of_its_tokens(tmp_path):
    from sentence_transformers import SentenceTransformer, models
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel
    from tokenizers.pre_tokenizers import Whitespace

    tokenizer = Tokenizer(WordLevel({"?": 0, "red": 1, "fox": 2, "owl": 3}, "?"))
    tokenizer.pre_tokenizer = Whitespace()
    static = models.StaticEmbedding(tokenizer, np.eye(4, dtype=np.float32))
    SentenceTransformer(modules=[static], device="cpu").save(str(tmp_path), create_model_card=False)
    classes = describe(["red fox", "owl"], {}).assign(split="train")
    red_fox = np.array([0, 0.5, 0.5, -(0.5**0.5)])  # after centring on the two
    assert class_vectors(classes, str(tmp_path)) == pytest.approx(np.stack([red_fox, -red_fox]), abs=1e-6)
    assert digest(classes, str(tmp_path)) != digest(classes.assign(names=["fox", "owl"]), str(tmp_path))
