import io

import numpy as np
import pytest

from vcdstream.store import StoreError
from vcdstream.store.concept_models import ConceptModelStore
from vcdstream.store.keys import CONCEPT_MODEL_KEY


def test_save_model_replaces_all_arrays(store):
    models = ConceptModelStore(store.redis)
    models.save_model({"old": np.arange(3)})
    before = models.get_version()
    models.save_model({"names": np.array(["météo", "sport"])})
    assert {name: array.tolist() for name, array in models.load_model().items()} == {
        "names": ["météo", "sport"]
    }
    assert models.get_version() != before


def test_load_model_rejects_pickled_arrays(store):
    ConceptModelStore(store.redis).save_model({"weights": np.arange(3)})
    np.save(file := io.BytesIO(), np.array([{}]), allow_pickle=True)
    store.redis.hset(CONCEPT_MODEL_KEY, "weights", file.getvalue())
    with pytest.raises(StoreError, match="damaged"):
        ConceptModelStore(store.redis).load_model()
