import pytest

from hgb.explain.summary import bars


@pytest.mark.parametrize("value", [-0.5, float("nan"), float("inf")])
def test_a_negative_or_unknown_importance_has_no_bar(value):
    assert bars({"a": value}, ".1f") == [f"a  {value}"]
    assert [line.count("#") for line in bars({"a": value, "b": 2.0, "c": 1.0}, ".1f")] == [0, 30, 15]
