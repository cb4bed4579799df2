import pytest

import vcdstream


@pytest.mark.parametrize("name", vcdstream.__all__)
def test_exported_name_resolves_to_its_function_or_class(name):
    exported = getattr(vcdstream, name)
    assert callable(exported)
    assert exported.__name__ == name


def test_unknown_attribute_raises_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'missing'"):
        _ = vcdstream.missing
