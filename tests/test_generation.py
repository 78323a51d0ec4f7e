"""The PyTorch engine. These tests use a GPU if there is one, and guard that path without one."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sumtool.generation import torch_generator
from sumtool.generation.base import GenerationParams
from sumtool.generation.beam_search import find_top_k
from sumtool.generation.cuda_graphs import RejectHostOperations
from sumtool.generation.decoding_loop import round_up_to_bucket
from sumtool.generation.torch_generator import TorchGenerator
from sumtool.models import seq2seq
from sumtool.models.families import SHARED_ATTENTION_FAMILIES
from sumtool.models.lora import add_lora, enable_gradient_checkpointing
from sumtool.models.seq2seq import Seq2SeqPolicy
from sumtool.models.settings import ModelSettings
from sumtool.utils.devices import resolve_device
from tests import tiny
from tests.graph_simulation import simulate_cuda_graphs
from tests.test_conformance import RECORDS, WORDS

PARAMS = GenerationParams(
    min_new_tokens=3,
    max_new_tokens=40,
    no_repeat_ngram_size=3,
    num_beams=4,
    temperatures=(0.7, 1.5, 0),
)
SEEDS = [(index,) for index in range(len(RECORDS))]


def load_policy(directory, family, precision="float32"):
    model = tiny.save_seq2seq_model(directory, family, WORDS)
    return Seq2SeqPolicy(model, ModelSettings.load(model), resolve_device(None), precision)


@pytest.fixture(scope="module", params=["bart", "t5", "blenderbot-small"])
def policy(request, tmp_path_factory):
    return load_policy(tmp_path_factory.mktemp("model"), request.param)


def get_token_ids(candidates):
    return [[candidate.token_ids for candidate in row] for row in candidates]


def generate_ids(policy, params=PARAMS, records=RECORDS, seeds=SEEDS):
    return get_token_ids(TorchGenerator(policy).generate(records, params, seeds))


@pytest.mark.parametrize(
    "operation", [lambda x: x[0].item(), lambda x: x[x > 0], lambda x: x + torch.tensor([1.0])]
)
def test_host_operations_are_rejected(operation):
    values = torch.ones(3)
    with pytest.raises(RuntimeError, match="needs the host"), RejectHostOperations():
        operation(values)


@pytest.mark.parametrize(("family", "lora_rank"), [("bart", 0), ("t5", 0), ("bart", 2), ("t5", 2)])
def test_prefix_sharing_preserves_log_probs_and_gradients(tmp_path, monkeypatch, family, lora_rank):
    policy = load_policy(tmp_path, family)
    completions = [output for row in generate_ids(policy) for output in row]
    if lora_rank:
        add_lora(policy.model, lora_rank)
        policy.model.eval()
    parameters = [weight for weight in policy.model.parameters() if weight.requires_grad]
    row_counts = []
    policy.model.lm_head.register_forward_hook(lambda _, __, logits: row_counts.append(len(logits)))

    def compute_log_probs_and_gradients():
        state = policy.encode_prompts(RECORDS)
        log_probs = policy.compute_log_probs(state, completions, [1] * 4 + [0.7, 1.5, 1])
        weights = torch.arange(len(completions), device=policy.device).cos()
        return log_probs, torch.autograd.grad(log_probs @ weights / len(weights), parameters)

    expected = compute_log_probs_and_gradients()
    monkeypatch.setattr(seq2seq, "_MIN_WIDTH_FOR_PREFIX_SHARING", 0)
    torch.testing.assert_close(compute_log_probs_and_gradients(), expected, atol=1e-3, rtol=1e-4)
    assert (row_counts[1] < row_counts[0]) == (policy.device.type == "cpu")


def test_one_loop_equals_separate_searches(policy):
    beams = generate_ids(policy, replace(PARAMS, temperatures=()))
    others = generate_ids(policy, replace(PARAMS, num_beams=0))
    assert generate_ids(policy) == [a + b for a, b in zip(beams, others, strict=True)]


def test_one_beam_equals_greedy_decoding(policy):
    for beam, greedy in generate_ids(policy, replace(PARAMS, num_beams=1, temperatures=(0,))):
        assert beam == greedy


def test_candidates_carry_their_kind_and_rescored_log_probability(policy):
    candidates = TorchGenerator(policy).generate(RECORDS, replace(PARAMS, max_new_tokens=6), SEEDS)
    flat = [candidate for row in candidates for candidate in row]
    rescored = policy.compute_log_probs(
        policy.encode_prompts(RECORDS), [c.token_ids for c in flat], [1] * 4 + [0.7, 1.5, 1]
    )
    assert [c.log_prob for c in flat] == pytest.approx(rescored.tolist(), abs=1e-3)
    assert [c.kind for c in candidates[0]] == ["beam"] * 4 + ["sample", "sample", "greedy"]
    assert {(c.finish_reason, c.token_ids[-1] == 2) for c in flat} == {
        ("eos", True),
        ("length", False),
    }


def test_samples_depend_on_their_seed_and_not_on_the_batch(policy):
    together = generate_ids(policy)
    assert generate_ids(policy, records=RECORDS[3:4], seeds=SEEDS[3:4]) == together[3:4]
    assert generate_ids(policy, seeds=SEEDS[::-1]) != together


def test_diverse_beam_groups_differ_only_under_a_penalty(policy):
    params = replace(PARAMS, num_beam_groups=2, temperatures=())
    narrow = generate_ids(policy, replace(params, num_beams=2, num_beam_groups=1))
    unpenalized = generate_ids(policy, params)
    penalized = generate_ids(policy, replace(params, diversity_penalty=100))
    for first_group, copies, diverse in zip(narrow, unpenalized, penalized, strict=True):
        assert sorted(copies) == sorted(first_group * 2)
        second_group = [beam for beam in diverse if beam not in first_group]
        assert len(second_group) == 2
        assert not {beam[0] for beam in first_group} & {beam[0] for beam in second_group}


def test_minimum_length_above_a_third_of_the_prompt_applies_only_when_forced():
    params = replace(PARAMS, min_new_tokens=20)
    assert [params.get_min_new_tokens(length) for length in (10, 59, 60)] == [1, 1, 20]
    assert replace(params, force_min_length=True).get_min_new_tokens(10) == 20


def test_batch_is_halved_until_it_fits_in_memory(policy, monkeypatch):
    expected, create_decoder = generate_ids(policy), policy.create_decoder

    def create_small_decoder(shape):
        if shape.batch_size > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return create_decoder(shape)

    monkeypatch.setattr(policy, "create_decoder", create_small_decoder)
    state = policy.encode_prompts(RECORDS)
    assert get_token_ids(TorchGenerator(policy).generate(RECORDS, PARAMS, SEEDS, state)) == expected


@settings(max_examples=30)
@given(size=st.integers(1, 3000), k=st.integers(1, 12), seed=st.integers(0, 99))
def test_chunked_top_k_equals_pytorch(size, k, seed):
    values = torch.randperm(6 * size, generator=torch.Generator().manual_seed(seed)).float()
    values = values.view(2, 3, size)
    torch.testing.assert_close(find_top_k(values, k), tuple(values.topk(min(k, size))))


def test_buckets_are_few_and_waste_at_most_a_half():
    buckets = {size: round_up_to_bucket(size) for size in range(1, 1025)}
    assert all(size <= bucket <= 1.5 * size for size, bucket in buckets.items())
    assert len(set(buckets.values())) == 20


@pytest.fixture
def replays(monkeypatch):
    """A list that grows with each replay of a graph. Without a GPU, graphs are simulated."""
    if not torch.cuda.is_available():
        simulate_cuda_graphs(monkeypatch)
        monkeypatch.setattr(torch_generator, "get_gpu_memory_gib", lambda _: 80)
    calls, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: calls.append(replay(graph)))
    return calls


def create_generator(policy, uses_graphs):
    generator = TorchGenerator(policy)
    generator._uses_graphs = uses_graphs
    return generator


@pytest.mark.parametrize("family", SHARED_ATTENTION_FAMILIES)
def test_graphs_on_padded_batches_equal_eager_steps(tmp_path, replays, capfd, family):
    policy = load_policy(tmp_path, family)
    params = replace(PARAMS, num_beam_groups=2, diversity_penalty=1)
    eager, graphed = create_generator(policy, False), create_generator(policy, True)
    for records in RECORDS, [*RECORDS[::-1], RECORDS[1]], RECORDS[1:] + RECORDS[1:2]:
        seeds = [(index,) for index in range(len(records))]
        expected = get_token_ids(eager.generate(records, params, seeds))
        assert get_token_ids(graphed.generate(records, params, seeds)) == expected
    assert len(graphed._loops) == 1
    assert len(replays) > 9
    assert "capture failed" not in capfd.readouterr().err


@pytest.mark.parametrize(("family", "lora_rank"), [("bart", 0), ("t5", 2)])
def test_graphs_follow_weight_updates_in_bfloat16(tmp_path, replays, family, lora_rank):
    policy = load_policy(tmp_path, family, "bfloat16")
    policy._generates_with_copy = True
    if lora_rank:
        add_lora(policy.model, lora_rank)
        enable_gradient_checkpointing(policy.model.eval())
    params, generator = replace(PARAMS, max_new_tokens=8), create_generator(policy, True)
    before = generator.generate(RECORDS, params, SEEDS)
    assert replays
    assert generator.generate(RECORDS, params, SEEDS) == before
    with torch.no_grad():
        for weight in policy.model.get_decoder().parameters():
            weight.add_(0.02 * weight.requires_grad)
    after = generator.generate(RECORDS, params, SEEDS)
    assert before != after == create_generator(policy, True).generate(RECORDS, params, SEEDS)
    assert policy.model.dtype == torch.float32


def test_cached_loops_are_bounded(tmp_path, replays, monkeypatch):
    monkeypatch.setattr(torch_generator, "_MAX_CACHED_LOOPS", 2)
    policy, params = load_policy(tmp_path, "bart"), replace(PARAMS, max_new_tokens=8)
    generator, expected = create_generator(policy, True), generate_ids(policy, params)
    for count in (5, 1, 2, 5, 3, 2, 1, 5):
        candidates = generator.generate(RECORDS[:count], params, SEEDS[:count])
        assert get_token_ids(candidates) == expected[:count]
        assert len(generator._loops) <= 2


def test_failed_capture_falls_back_to_eager_steps(tmp_path, replays, capfd):
    policy = load_policy(tmp_path, "bart")
    expected, generator = generate_ids(policy), create_generator(policy, True)

    def wait_for_device(module, inputs):
        inputs[0].sum().item()

    policy.model.lm_head.register_forward_pre_hook(wait_for_device)
    for _ in range(2):
        assert get_token_ids(generator.generate(RECORDS, PARAMS, SEEDS)) == expected
    assert capfd.readouterr().err.count("CUDA graph capture failed") == 1
    assert torch.rand(2, device=policy.device).sum() > 0
