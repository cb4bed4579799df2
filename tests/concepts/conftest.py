import pytest

from tests.concepts.scenes import write_example_directory


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A model of pitches and charts, with studios as negatives."""
    from vcdstream.concepts.examples import read_training_set
    from vcdstream.concepts.training import train_model

    root = write_example_directory(tmp_path_factory.mktemp("examples"))
    (root / "studio").rename(root / "_other")
    return train_model(read_training_set(root, pytest.fail, lambda *_: None))
