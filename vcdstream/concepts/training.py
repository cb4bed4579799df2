"""Training, as stages of idempotent steps. A stage's steps can run in parallel, in any process.

A step reads arrays from a shared workspace, and writes its result under a unique name.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from vcdstream.concepts import fusion, local_descriptors
from vcdstream.concepts.descriptors import blur_image, compute_descriptors, list_descriptor_names
from vcdstream.concepts.distances import CHI_SQUARED, KERNELS, compute_distances
from vcdstream.concepts.examples import (
    MIN_EXAMPLES_PER_CONCEPT,
    ConceptExample,
    assign_folds,
    decode_jpeg,
)
from vcdstream.concepts.label_noise import select_clean_examples
from vcdstream.concepts.model import ConceptModel, select_prefixed_arrays
from vcdstream.concepts.precision import compute_average_precision
from vcdstream.concepts.subspaces import build_subspaces, compute_balanced_weights
from vcdstream.concepts.svm import fit_svms
from vcdstream.util.arrays import Array, IndexArrays

_BATCH_SIZE = 64
_VOCABULARY_SAMPLE_IMAGES, _PATCHES_PER_IMAGE = 500, 80
_RADIUS_QUANTILE, _MIN_CONCEPT_RADIUS, _MIN_MEDIAN_MARGIN = 0.9, 0.45, 0.4


class TrainingWorkspace(Protocol):
    def __getitem__(self, name: str, /) -> Mapping[str, Array]: ...
    def __setitem__(self, name: str, arrays: IndexArrays, /) -> None: ...


class TrainingStage(NamedTuple):
    name: str
    step_count: int


def prepare_training(
    workspace: TrainingWorkspace,
    examples: Sequence[ConceptExample],
    *,
    noisy: bool = False,
    network: str = "",
) -> list[TrainingStage]:
    """Store the inputs and return the stages. After the last, `model/0` holds the model."""
    concepts, labels = np.unique([example.concept for example in examples], return_inverse=True)
    descriptors = list_descriptor_names(network)
    workspace["plan"] = {
        "concepts": concepts,
        "labels": labels,
        "descriptors": np.array(descriptors),
        "network": np.array(network),
        "noisy": np.array(noisy),
    }
    for batch in _get_batch_indices(workspace):
        part = examples[batch * _BATCH_SIZE : (batch + 1) * _BATCH_SIZE]
        workspace[f"pictures/{batch}"] = {f"{i:02}": example.jpeg for i, example in enumerate(part)}
    return [
        TrainingStage("words", len(local_descriptors.SIFT_VARIANTS)),
        TrainingStage("descriptors", len(_get_batch_indices(workspace))),
        TrainingStage("survey", 1),
        TrainingStage("machines", len(build_subspaces(descriptors))),
        TrainingStage("fusion", len(concepts)),
        TrainingStage("model", 1),
    ]


def run_step(workspace: TrainingWorkspace, stage: str, step: int) -> None:
    workspace[f"{stage}/{step}"] = _STEP_FUNCTIONS[stage](workspace, step)


def train_model(
    examples: Sequence[ConceptExample], *, noisy: bool = False, network: str = ""
) -> ConceptModel:
    """Run every step in this process."""
    workspace: dict[str, IndexArrays] = {}
    for stage in prepare_training(workspace, examples, noisy=noisy, network=network):
        for step in range(stage.step_count):
            run_step(workspace, stage.name, step)
    return ConceptModel(workspace["model/0"])


def _fit_codebook(workspace: TrainingWorkspace, step: int) -> IndexArrays:
    rng = np.random.default_rng(step)
    stride = 1 + len(workspace["plan"]["labels"]) // _VOCABULARY_SAMPLE_IMAGES
    samples = []
    for batch in _get_batch_indices(workspace):
        for jpeg in list(workspace[f"pictures/{batch}"].values())[::stride]:
            patches = local_descriptors.extract_sift_patches(blur_image(decode_jpeg(jpeg)))
            samples.append(patches[:, rng.choice(patches.shape[1], _PATCHES_PER_IMAGE, False)])
    return local_descriptors.fit_vocabulary(
        list(local_descriptors.SIFT_VARIANTS)[step], np.concatenate(samples, axis=1)
    )


def _describe_batch(workspace: TrainingWorkspace, batch: int) -> IndexArrays:
    vocabulary, network = _read_vocabulary(workspace), str(workspace["plan"]["network"])
    images = map(decode_jpeg, workspace[f"pictures/{batch}"].values())
    results = [compute_descriptors(image, vocabulary, network) for image in images]
    return {name: np.stack([result[name] for result in results]) for name in results[0]}


def _analyze_examples(workspace: TrainingWorkspace, _: int) -> IndexArrays:
    """Compute the distance scales and concept radii, and drop mislabelled examples if `noisy`."""
    plan = workspace["plan"]
    batches = [workspace[f"descriptors/{batch}"] for batch in _get_batch_indices(workspace)]
    names = plan["descriptors"].tolist()
    examples = {name: np.concatenate([batch[name] for batch in batches]) for name in names}
    labels = plan["labels"]
    scales, distances = [], np.zeros((len(labels), len(labels)), np.float32)
    for rows, weight in zip(examples.values(), compute_balanced_weights(names), strict=True):
        results = compute_distances(rows, rows)
        scales.append(np.maximum(results.mean((1, 2)), 1))
        distances += results[CHI_SQUARED] * (weight / scales[-1][CHI_SQUARED])
    kept = (
        select_clean_examples(distances, labels, MIN_EXAMPLES_PER_CONCEPT)
        if plan["noisy"]
        else np.ones(len(labels), bool)
    )
    return {
        "kept": kept,
        "labels": labels[kept],
        "scales": np.stack(scales, axis=1),
        "reach": _compute_concept_radii(distances[kept][:, kept], labels[kept]),
        **{f"examples/{name}": rows[kept] for name, rows in examples.items()},
    }


def _compute_concept_radii(distances: Array, labels: Array) -> Array:
    """Return for each concept a quantile of the distances to the nearest one in another fold."""
    folds = assign_folds(labels)
    peers = (labels[:, None] == labels) & (folds[:, None] != folds)
    nearest = np.where(peers, distances, np.inf).min(1)
    quantiles = [
        np.quantile(nearest[labels == label], _RADIUS_QUANTILE) for label in np.unique(labels)
    ]
    radii: Array = np.maximum(quantiles, _MIN_CONCEPT_RADIUS)
    return radii


def _fit_subspace(workspace: TrainingWorkspace, step: int) -> IndexArrays:
    """The map stage. All concepts share the subspace's distances, which dominate the cost."""
    survey, names = workspace["survey/0"], workspace["plan"]["descriptors"].tolist()
    subspace, labels = build_subspaces(names)[step], survey["labels"]
    distances = np.zeros((len(KERNELS), len(labels), len(labels)), np.float32)
    for index in np.flatnonzero(subspace.weights):
        rows = survey[f"examples/{names[index]}"]
        factors = subspace.weights[index] / survey["scales"][:, index]
        distances += compute_distances(rows, rows) * factors[:, None, None]
    positive_masks, folds = np.unique(labels)[:, None] == labels, assign_folds(labels)
    kernels = KERNELS if subspace.bagged else (CHI_SQUARED,)
    fitted = [fit_svms(distances[k], positive_masks, folds, subspace.bagged, step) for k in kernels]
    mixes = np.eye(len(KERNELS), dtype=np.float32)[list(kernels), :, None] * subspace.weights
    results: IndexArrays = {}
    for concept, svms in enumerate(zip(*fitted, strict=True)):
        gammas, weights, biases, validation = map(np.array, zip(*svms, strict=True))
        results |= {
            f"{concept}/exponents": gammas[:, None] * mixes.reshape(len(kernels), -1),
            f"{concept}/weights": weights,
            f"{concept}/biases": biases,
            f"{concept}/validation": validation,
        }
    return results


def fuse_concept(
    workspace: TrainingWorkspace, concept: int, families: Collection[str] = ()
) -> IndexArrays:
    """The reduce stage, over the SVMs of `families`, or of all families if that is empty."""
    parts, pools = [], []
    for step, subspace in enumerate(build_subspaces(workspace["plan"]["descriptors"].tolist())):
        if not families or subspace.family in families:
            parts.append(select_prefixed_arrays(workspace[f"machines/{step}"], str(concept)))
            pools += [f"{subspace.family} {subspace.bagged}"] * len(parts[-1]["biases"])
    svms = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    positive_mask = workspace["survey/0"]["labels"] == concept
    fusion_weights = fusion.compute_fusion_weights(svms["validation"], pools, positive_mask)
    scores = fusion_weights @ svms["validation"]
    slope, offset = fusion.fit_platt_scaling(scores, positive_mask)
    used = fusion_weights > 0
    return {
        "exponents": svms["exponents"][used].astype(np.float32),
        "weights": (fusion_weights[:, None] * svms["weights"])[used].astype(np.float32),
        "owners": np.full(used.sum(), concept),
        "biases": np.array([fusion_weights @ svms["biases"]]),
        "usual": np.array([max(np.median(scores[positive_mask]), _MIN_MEDIAN_MARGIN)]),
        "slopes": np.array([slope]),
        "offsets": np.array([offset]),
        "precisions": np.array([compute_average_precision(scores, positive_mask)]),
    }


def _assemble_model(workspace: TrainingWorkspace, _: int) -> IndexArrays:
    plan = workspace["plan"]
    fused = [workspace[f"fusion/{concept}"] for concept in range(len(plan["concepts"]))]
    return {
        **{name: plan[name] for name in ("concepts", "descriptors", "network")},
        **{f"vocabulary/{name}": array for name, array in _read_vocabulary(workspace).items()},
        **workspace["survey/0"],
        **{name: np.concatenate([result[name] for result in fused]) for name in fused[0]},
    }


def _get_batch_indices(workspace: TrainingWorkspace) -> range:
    return range(-(-len(workspace["plan"]["labels"]) // _BATCH_SIZE))


def _read_vocabulary(workspace: TrainingWorkspace) -> IndexArrays:
    variants = (workspace[f"words/{step}"] for step in range(len(local_descriptors.SIFT_VARIANTS)))
    return {name: array for variant in variants for name, array in variant.items()}


_STEP_FUNCTIONS: dict[str, Callable[[TrainingWorkspace, int], IndexArrays]] = {
    "words": _fit_codebook,
    "descriptors": _describe_batch,
    "survey": _analyze_examples,
    "machines": _fit_subspace,
    "fusion": fuse_concept,
    "model": _assemble_model,
}
