import os
from pathlib import Path

import pytest
from hypothesis import settings

from sumtool.data.spacy_pipeline import DEFAULT_PIPELINE, locate_pipeline
from sumtool.errors import SumtoolError
from sumtool.models.files import locate_model_config
from sumtool.utils.processes import reduce_garbage_collection
from tests import tiny
from tests.cli import format_jsonl, run_cli

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Tiny models do not benefit from threads, and oversubscription slows parallel processes.
os.environ["OMP_NUM_THREADS"] = "1"
tiny.torch.set_num_threads(1)
reduce_garbage_collection()  # as the CLI does; each full collection scans all imported libraries
REAL_DATA = os.environ.get("SUMTOOL_DATA")
REAL_DATA = REAL_DATA and Path(REAL_DATA).resolve()


def skip_or_fail(error):
    """Skip a test whose model does not load, except in CI, where a skip would hide the failure."""
    if os.environ.get("CI"):
        pytest.fail(f"a model that this test requires does not load: {error}", pytrace=False)
    pytest.skip(str(error))


# Under pytest-xdist each worker has its own tmp_path_factory directory. Session fixtures write only
# there, so workers share no mutable state.
@pytest.fixture(scope="session", autouse=True)
def isolate_caches(tmp_path_factory):
    os.environ.pop("SUMTOOL_DATA", None)
    os.environ["SUMTOOL_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["HF_DATASETS_CACHE"] = str(tmp_path_factory.mktemp("datasets"))


@pytest.fixture(autouse=True)
def isolate_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    words = tiny.list_common_words(300)
    words += [word for word in tiny.list_common_words(2000, "highlights") if word not in words]
    return {
        family: tiny.save_seq2seq_model(tmp_path_factory.mktemp(family), family, words)
        for family in ("bart", "t5", "blenderbot-small")
    }


@pytest.fixture(scope="session")
def checker_model(tmp_path_factory):
    """A tiny NLI model, for reward training under the faithfulness constraint."""
    return tiny.save_encoder_model(tmp_path_factory.mktemp("checker"), ["neutral", "entailment"])


@pytest.fixture(scope="session")
def topics_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "topics.jsonl"
    path.write_text(format_jsonl(tiny.build_topic_records()))
    return path


@pytest.fixture(scope="session")
def pretrained_run(tmp_path_factory, models, topics_file):
    """The CLI result of pretraining the tiny BART, for use as a warm start."""
    directory = tmp_path_factory.mktemp("runs") / "warm"
    flags = ["--max-steps", 40, "--learning-rate", 0.005, "--max-source-tokens", 48]
    return run_cli("pretrain", topics_file, "--model", models["bart"], "--out", directory, *flags)


@pytest.fixture(scope="session")
def spacy_pipeline():
    try:
        return locate_pipeline(DEFAULT_PIPELINE)
    except SumtoolError as error:
        skip_or_fail(error)


@pytest.fixture(scope="session")
def require_hub_model():
    """A function that returns the name of a Hub model after checking that it is available."""

    def require_model(name):
        try:
            locate_model_config(name)
        except SumtoolError as error:
            skip_or_fail(error)
        return name

    return require_model


@pytest.fixture
def real_data():
    if not (REAL_DATA and (REAL_DATA / "expected").is_dir()):
        pytest.skip("SUMTOOL_DATA does not name a directory with the reference results")
    return REAL_DATA
