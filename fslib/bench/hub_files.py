"""Loading a model of Hugging Face, with its image processor. A timm model needs the `pretrained` extra."""

import inspect
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fslib.bench import store, weights
from fslib.bench.hub import EXTERNAL
from fslib.devices import seeded
from fslib.errors import InputError, listed


@dataclass(frozen=True)
class Loaded:
    """A model without its classifier."""

    source: str
    network: Any
    has_pooler: bool  # whether its last pooling layer was trained
    processor: Any  # None for a folder that has none

    @property
    def tower(self) -> Any:
        """The part that reads images. CLIP has a second one for text."""
        return getattr(self.network, "vision_model", self.network)


def load(name: str | Path) -> Loaded:
    folder = Path(name).expanduser()
    source = EXTERNAL.get(str(name), str(folder if folder.is_dir() else name))
    with loading(source), seeded(0):
        network, has_pooler = _network(source)
        loaded = Loaded(source, network, has_pooler, _processor(source, network.config))
    if "spatial_shapes" in inspect.signature(loaded.tower.forward).parameters:
        raise InputError(f"{source} takes images of any shape (NaFlex), which fslib can't give. Use one of fixed size.")
    return loaded


@contextmanager
def loading(source: str) -> Iterator[None]:
    """Turn a failure into one line, and keep transformers from listing the classifier weights that we drop."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    shows_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f'{source} needs an extra. In the fslib folder: pip install ".[pretrained]"') from error
    except store.DAMAGE as error:
        raise InputError(_why_not(source, error)) from error
    finally:
        logging.set_verbosity(verbosity)
        if shows_bars:
            logging.enable_progress_bar()


def _why_not(source: str, error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError

    if isinstance(error.__cause__ or error, GatedRepoError):
        return f"{source} is gated. Ask for access on its page at Hugging Face, then log in with `hf auth login`."
    if Path(source).is_dir() or not isinstance(error, OSError):
        return f"Can't load {source}: " + str(error).strip().partition("\n")[0]
    return (
        f"{source} is no folder here, and can't be downloaded from Hugging Face. "
        "Check the name. A model's first use needs a network."
    )


def _network(source: str) -> tuple[Any, bool]:
    from transformers import MODEL_MAPPING, AutoConfig, AutoModel

    config = AutoConfig.from_pretrained(source, trust_remote_code=False)
    kind = MODEL_MAPPING.get(type(config), None)
    reads_images = getattr(kind, "main_input_name", None) == "pixel_values" or hasattr(config, "vision_config")
    if not reads_images or config.is_encoder_decoder:
        raise InputError(f"{source} is a {config.model_type} model, which doesn't turn an image into a vector.")
    if getattr(config, "model_args", None):  # as timm saves a model. Transformers passes a num_classes of its own
        config.model_args.pop("num_classes", None)
    if hasattr(config, "mask_ratio"):  # a masked autoencoder would hide most patches, at random
        config.mask_ratio = 0.0
    network, report = AutoModel.from_pretrained(source, config=config, output_loading_info=True)
    untrained = [key for key in report["missing_keys"] if "pooler" not in key.split(".")]
    if untrained:
        raise InputError(f"{source} has no weights for {listed(sorted(untrained), 3)}.")
    return network.float().eval(), not report["missing_keys"]


def _processor(source: str, config: Any) -> Any:
    from transformers import AutoImageProcessor

    folder = Path(source)
    if folder.is_dir() and config.model_type != "timm_wrapper" and not any(folder.glob("*processor_config.json")):
        warnings.warn(f"{source} has no preprocessor_config.json. Assuming ImageNet's colours.", stacklevel=2)
        return None
    return AutoImageProcessor.from_pretrained(source, trust_remote_code=False)


def as_published(network: Any) -> dict[str, Tensor]:
    """A network's weights under the names of its files, which transformers before version 5 also used in memory."""
    with tempfile.TemporaryDirectory() as folder, loading(network.name_or_path):
        network.save_pretrained(folder)
        return {name: x for file in Path(folder).glob("*.safetensors") for name, x in weights.read(file).items()}


def as_installed(network: Any, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Weights that were saved with an earlier transformers, under the names that `network` has for them now."""
    if tensors.keys() <= network.state_dict().keys():
        return tensors
    with loading(network.name_or_path), torch.random.fork_rng(devices=[]):
        renamed, report = type(network).from_pretrained(
            None, config=network.config, state_dict=tensors, output_loading_info=True
        )
    if report["missing_keys"]:
        raise InputError(f"These weights of {network.name_or_path} were saved with another transformers. Upgrade it.")
    return renamed.state_dict()
