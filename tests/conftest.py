import signal

import pytest

from hgb.jit import cpu_count

# What CI runs again with bounds checks, and again for a processor without vector extensions.
KERNEL_TESTS = (
    "tree",
    "builders",
    "model",
    "losses",
    "metrics",
    "test_binning.py",
    "test_row_geometry.py",
    "test_text_terms.py",
    "test_kernel.py",
    "test_ops.py",
    "test_shap.py",
    "test_thread_pool.py",
)

# What CI runs again on the oldest libraries, and again on the newest Python. Functions are named, so files may move.
VERSION_TESTS = {
    "test_reads_like_the_clean_file",
    "test_dates",
    "test_zones_become_utc",
    "test_every_frame_keeps_its_values",
    "test_parquet_and_dicts",
    "test_arrow_types_read_as_in_pandas",
    "test_what_polars_writes",
    "test_a_sheet_reads_like_its_csv",
    "test_libsvm_reads_as_in_scikit_learn",
    "test_other_types_read_alike_in_training_and_in_one_row",
    "test_predict_returns_the_labels_that_it_was_given",
    "test_derived_features_help_and_stay_inside_the_model",
    "test_a_saved_or_pickled_model_is_the_same",
    "test_a_saved_model_still_predicts_the_same",
    "test_meta_estimators",
    "test_text_and_missing_values_survive_saving_and_pickling",
    "test_xgboost_predicts_and_explains_alike",
    "test_lightgbm_predicts_and_explains_alike",
    "test_xgboost_obeys_the_same_one_of_two_names",
    "test_lightgbm_obeys_the_same_one_of_two_names",
    "test_pandas_categories_are_matched_by_value",
    "test_xgboost_predicts_alike_and_the_file_comes_back",
    "test_onnx_runtime_predicts_alike",
}


def pytest_configure(config):
    config.addinivalue_line("markers", "kernels: exercises compiled code in this process")
    config.addinivalue_line("markers", "versions: a short tour of what depends on other libraries' versions")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore", and tests send it


@pytest.fixture(autouse=True, scope="session")
def threads_beyond_the_cores():
    """So that a test which asks for seven threads gets them on any machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu_count, "most_threads", lambda: 64)
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if set(item.path.relative_to(config.rootpath).parts) & set(KERNEL_TESTS):
            item.add_marker(pytest.mark.kernels)
        if item.originalname in VERSION_TESTS:
            item.add_marker(pytest.mark.versions)
    is_whole_selection = config.option.markexpr == "versions" and not config.option.file_or_dir
    if is_whole_selection and (lost := VERSION_TESTS - {item.originalname for item in items}):
        raise pytest.UsageError(f"VERSION_TESTS names tests that were not collected: {', '.join(sorted(lost))}")
    items.sort(key=lambda item: item.path.name == "test_warmup.py")  # it looks at the kernels that the others used
