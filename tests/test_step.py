"""The optimized training step computes the same gradients as a plain implementation."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from rouge_score_rs.rouge_scorer import RougeScorer
from transformers import AutoModelForSeq2SeqLM

from benchmarks import plain_loop
from sumtool.errors import SumtoolError
from sumtool.models.lora import enable_gradient_checkpointing
from sumtool.records import Record
from sumtool.training.algorithms import PolicyGradient, Ranking
from sumtool.training.distributed import DistributedContext
from sumtool.training.micro_batching import MicroBatcher
from sumtool.training.objectives.base import build_reference_target
from sumtool.training.sampler import Example
from sumtool.training.step import TrainingStep
from sumtool.utils.devices import translate_oom_errors
from tests import tiny
from tests.objectives import build_objective, generate_rollouts, load_policy

WORDS = tiny.list_common_words(30)
RECORDS = [
    Record(
        {
            "source": " ".join(np.resize(WORDS[n:], length)),
            "reference": " ".join(WORDS[n : 20 + 2 * n]),
        }
    )
    for n, length in enumerate([5, 200, 40, 17, 90])
]
EXAMPLES = [Example(record, (n,)) for n, record in enumerate(RECORDS)]
MLE_WEIGHT = 0.0016


@pytest.fixture(scope="module", params=["bart", "t5", "blenderbot-small"])
def model_directory(request, tmp_path_factory):
    return tiny.save_seq2seq_model(tmp_path_factory.mktemp("model"), request.param, WORDS)


@pytest.fixture
def policy(model_directory):
    return load_policy(model_directory, max_summary_tokens=24)


def flatten_gradients(model):
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


def compute_loss_and_gradients(policy, algorithm, micro_batcher):
    objective = build_objective(policy, algorithm, RECORDS, mle_weight=MLE_WEIGHT)
    policy.model.zero_grad()
    step = TrainingStep(objective, DistributedContext(), micro_batcher)
    pending = step.compute_gradients(EXAMPLES, seed=0)
    losses = [row["loss"] for compute_statistics in pending for row in compute_statistics()]
    return np.mean(losses), flatten_gradients(policy.model)


def test_shared_encoder_pass_gives_the_plain_loss_and_gradients(policy, model_directory):
    samples = [rollout.completions[0] for rollout in generate_rollouts(policy, EXAMPLES, [1, 0])]
    algorithm = PolicyGradient("self-critical", 1, 1)
    loss, gradients = compute_loss_and_gradients(policy, algorithm, MicroBatcher(len(EXAMPLES)))

    model = AutoModelForSeq2SeqLM.from_pretrained(model_directory).eval()
    references = [build_reference_target(policy, record) for record in RECORDS]
    prompts = policy.prompt_builder.build_prompts(RECORDS)
    inputs = policy.tokenizer.pad({"input_ids": prompts}, return_tensors="pt")
    scorer = RougeScorer(["rougeL"], use_stemmer=True)
    reward = plain_loop.build_rouge_l_reward(policy.tokenizer, RECORDS, scorer)
    expected_loss = plain_loop.compute_self_critical_loss(
        model, inputs, policy.settings, references, reward, MLE_WEIGHT, samples
    )
    expected_loss.backward()

    assert any(reward(samples))
    assert loss == pytest.approx(expected_loss.item(), rel=1e-4)
    torch.testing.assert_close(gradients, flatten_gradients(model), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("algorithm", [PolicyGradient("group", 3, 1), Ranking(3, 2, 1)])
def test_micro_batches_and_gradient_checkpointing_preserve_gradients(policy, algorithm):
    _, expected = compute_loss_and_gradients(policy, algorithm, MicroBatcher(len(EXAMPLES)))
    enable_gradient_checkpointing(policy.model)
    _, gradients = compute_loss_and_gradients(policy, algorithm, MicroBatcher(2))
    torch.testing.assert_close(gradients, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("micro_batch_size", "encoded_batch_sizes"), [(5, [5]), (2, [5, 2, 2, 1])])
def test_rollouts_are_generated_once_per_step(models, micro_batch_size, encoded_batch_sizes):
    policy, batch_sizes = load_policy(models["bart"], max_summary_tokens=4), []
    policy.model.get_encoder().register_forward_hook(
        lambda _, inputs, output: batch_sizes.append(len(output[0]))
    )
    objective = build_objective(policy, Ranking(2, 1, 1), RECORDS)
    objective.generator = Mock(wraps=objective.generator)
    list(objective.compute_losses(EXAMPLES, micro_batch_size))
    assert objective.generator.generate.call_count == 1
    assert batch_sizes == encoded_batch_sizes


def test_out_of_memory_halves_the_micro_batch_and_discards_partial_gradients(models, monkeypatch):
    def fail_in_large_backward_pass(prompt_state, *arguments):
        log_probs = compute_log_probs(prompt_state, *arguments)
        if len(prompt_state.lengths) > 2:  # The first layer is late in the backward pass.
            hooks.append(weight.register_hook(lambda _: torch.empty(2**55)))
        else:
            while hooks:
                hooks.pop().remove()
        return log_probs

    policy, algorithm = load_policy(models["bart"], max_summary_tokens=8), Ranking(2, 1, 1)
    _, expected = compute_loss_and_gradients(policy, algorithm, MicroBatcher(2))
    compute_log_probs, hooks = policy.compute_log_probs, []
    weight = policy.model.get_encoder().layers[0].fc1.weight
    monkeypatch.setattr(policy, "compute_log_probs", fail_in_large_backward_pass)
    micro_batcher = MicroBatcher(5)
    _, gradients = compute_loss_and_gradients(policy, algorithm, micro_batcher)
    assert micro_batcher.size == 2
    assert torch.equal(gradients, expected)


def test_out_of_memory_with_one_record_is_reported():
    micro_batcher = MicroBatcher(3)
    with (
        pytest.raises(SumtoolError, match=r"ran out of memory\. A hint"),
        translate_oom_errors("A hint."),
    ):
        micro_batcher.run_with_retry(lambda _: torch.empty(2**55))
    assert micro_batcher.size == 1


def test_rollouts_are_independent_of_padding_and_batch_composition(policy):
    def generate_and_score(examples):
        rollouts = generate_rollouts(policy, examples, [1, 1, 1, 0])
        outputs = [output for rollout in rollouts for output in rollout.outputs]
        prompt_state = policy.encode_prompts([example.record for example in examples])
        return outputs, policy.compute_log_probs(prompt_state, outputs).tolist()

    outputs, log_probs = generate_and_score(EXAMPLES)
    unbatched = [generate_and_score([example]) for example in EXAMPLES]
    assert len(set(map(len, outputs))) > 1, "some rows must finish before others"
    assert outputs == [output for results, _ in unbatched for output in results]
    assert log_probs == pytest.approx([x for _, values in unbatched for x in values], rel=1e-4)


def test_bfloat16_gradients_align_with_float32_gradients(model_directory):
    def compute_mle_gradients(precision):
        policy = load_policy(model_directory, precision, max_summary_tokens=24)
        prompt_state = policy.encode_prompts(RECORDS)
        generate_rollouts(policy, EXAMPLES, [0])  # Must not leave cached casts without gradients.
        targets = [build_reference_target(policy, record) for record in RECORDS]
        policy.compute_log_probs(prompt_state, targets).sum().backward()
        return flatten_gradients(policy.model)

    exact, rounded = compute_mle_gradients("float32"), compute_mle_gradients("bfloat16")
    assert torch.cosine_similarity(exact, rounded, 0) > 0.98


def test_decoding_constraints_apply_to_the_greedy_output_and_not_to_samples(model_directory):
    policy = load_policy(model_directory, max_summary_tokens=24, no_repeat_ngram=1)
    free, constrained = (generate_rollouts(policy, EXAMPLES, [1, 0], x) for x in (False, True))
    assert [r.completions for r in constrained] == [r.completions for r in free]
    assert [r.greedy for r in constrained] != [r.greedy for r in free]
    assert all(len(set(r.greedy)) == len(r.greedy) for r in constrained)
