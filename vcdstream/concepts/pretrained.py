"""The descriptor of the `pretrained` extra: the pooled features of an image network."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from vcdstream.util.arrays import Array
from vcdstream.util.errors import VcdstreamError

_INPUT_SIZE_PIXELS = 224, 224
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
"""ImageNet's channel statistics, which most image models expect."""


def fetch_network(name: str) -> str:
    """Check that a network loads, and return a name that is valid from any working directory."""
    name = str(Path(name).resolve()) if Path(name).is_dir() else name
    load_network(name)
    return name


@cache
def load_network(name: str) -> Callable[[Array], Array]:
    """Return the feature function of a Transformers model, by Hugging Face name or directory."""
    try:
        import torch
        import transformers
    except ImportError:
        raise VcdstreamError(f"{name} needs: pip install 'vcdstream[pretrained]'") from None
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        # Load weights only: no pickle is opened, and none of the model's own code runs.
        network = transformers.AutoModel.from_pretrained(
            name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
        ).eval()
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise VcdstreamError(f"cannot load {name}: {cause}") from None
    if network.main_input_name != "pixel_values":
        raise VcdstreamError(f"{name} is not an image model")

    def compute_features(rgb: Array) -> Array:
        scaled = (cv2.resize(rgb, _INPUT_SIZE_PIXELS) / 255 - _MEAN) / _DEVIATION
        with torch.inference_mode():
            output = network(torch.from_numpy(scaled).float().permute(2, 0, 1)[None])
        states = output.last_hidden_state[0].numpy()  # Channels of maps, or tokens of channels.
        features = states.mean((1, 2) if states.ndim == 3 else 0)
        # Chi-squared requires non-negative values, so each sign has its own half of the vector.
        parts = np.maximum(np.concatenate([features, -features]), 0)
        normalized: Array = parts / max(parts.sum(), 1e-9)
        return normalized

    return compute_features
