"""Saving and restoring checkpoints. A checkpoint is committed by the write of state.json."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import GenerationConfig

from sumtool.errors import translate_read_errors
from sumtool.models.files import get_adapter_base
from sumtool.models.lora import (
    ADAPTER_FILES,
    get_merged_state_dict,
    save_adapter,
    use_saved_adapter,
)
from sumtool.models.policy import Policy
from sumtool.models.settings import DEFAULT_NUM_BEAMS
from sumtool.runs.directory import Run
from sumtool.runs.schema import SEEN_FILE, encode_seen_hashes, encode_state
from sumtool.runs.state import TrainerState
from sumtool.runs.store import RecordStore
from sumtool.training.callbacks import build_save_error
from sumtool.training.config import RunSettings
from sumtool.training.model_card import format_model_card
from sumtool.utils.atomic import sync_to_disk, write_atomically, write_json
from sumtool.utils.json_codec import encode_json_line


@dataclass
class Checkpointer:
    """Writes and reads the checkpoints of `run`, which has `settings`."""

    run: Run
    settings: RunSettings
    policy: Policy
    optimizer: torch.optim.Optimizer

    def save(self, state: TrainerState, metrics: dict[str, float]) -> None:
        """Save the checkpoint of `state.step`, and remove those that it supersedes.

        Args:
            state: The trainer's state.
            metrics: This step's validation metrics for the model card, or an empty dict.
        """
        run = self.run
        directory = run.get_checkpoint_directory(state.step)
        try:
            directory.parent.mkdir(exist_ok=True)
            run.prune_checkpoints()
            with write_atomically(directory) as temporary_path:
                self._save_model(temporary_path, state.progress >= 1)
                card = format_model_card(self.settings, state.step, metrics)
                (temporary_path / "README.md").write_text(card, "utf-8")
            if state.progress < 1:
                with write_atomically(run.get_resume_file(state.step)) as temporary_path:
                    save_file(self._collect_resume_tensors(), temporary_path)
            elif state.best_step != state.step:
                self._merge_checkpoint(run.get_checkpoint_directory(state.best_step))
            sync_to_disk(run.log_file)
            write_json(run.state_file, encode_state(asdict(state)))
        except Exception as error:  # The tokenizer reports a full disk as a bare Exception.
            with suppress(OSError):
                run.prune_checkpoints()
            raise build_save_error(run, f"step {state.step:,}", error) from None
        run.prune_checkpoints()

    def restore(self, step: int) -> None:
        """Load the optimizer state and any LoRA adapters of `step`."""
        path = self.run.get_resume_file(step)
        hint = (
            "The run cannot resume without it. To start a new run from its best checkpoint, "
            f"pass --model {self.run.path} and another --out."
        )
        with translate_read_errors(path, OSError, SafetensorError, hint=hint):
            tensors = load_file(path)
        optimizer_state: dict[int, dict[str, torch.Tensor]] = {}
        for key in [key for key in tensors if key.startswith("optimizer.")]:
            _, index, name = key.split(".")
            optimizer_state.setdefault(int(index), {})[name] = tensors.pop(key)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": optimizer_state})
        self.policy.model.load_state_dict(tensors, strict=False)

    def _collect_resume_tensors(self) -> dict[str, torch.Tensor]:
        """Return what the model directory lacks: optimizer state and unmerged adapters."""
        parameters = self.policy.model.named_parameters()
        adapters = {name: value.detach() for name, value in parameters if ".lora_" in name}
        return adapters | {
            f"optimizer.{index}.{name}": tensor
            for index, parameter_state in self.optimizer.state_dict()["state"].items()
            for name, tensor in parameter_state.items()
        }

    def _merge_checkpoint(self, directory: Path) -> None:
        """Turn the adapter in `directory`, if it holds one, into an ordinary model.

        The directory is a valid model at every moment, because config.json is moved in last.
        """
        if not (directory / "config.json").exists():
            staging_directory = directory.with_suffix(".merged")
            with (
                write_atomically(staging_directory) as temporary_path,
                use_saved_adapter(self.policy.model, directory),
            ):
                self._save_merged_weights(temporary_path)
            for path in sorted(staging_directory.iterdir(), key=lambda p: p.name == "config.json"):
                path.replace(directory / path.name)
        for name in ADAPTER_FILES:
            (directory / name).unlink(missing_ok=True)
        sync_to_disk(directory)

    def _save_merged_weights(self, directory: Path) -> None:
        model = self.policy.model
        model.save_pretrained(directory, state_dict=get_merged_state_dict(model))
        if model.dtype != torch.float32:  # Transformers loads the dtype that config.json states.
            config = deepcopy(model.config)
            config.dtype = torch.float32
            config.save_pretrained(directory)

    def _save_model(self, directory: Path, is_final: bool) -> None:
        """Until the last step, a decoder-only model under LoRA is saved as its adapter alone."""
        policy, base = self.policy, self.settings.initial_model
        policy.model.generation_config = _build_generation_config(policy)
        saves_adapter = self.settings.config.lora_rank and policy.settings.is_decoder_only
        # An adapter cannot name another adapter as its base.
        if saves_adapter and not (is_final or get_adapter_base(base)):
            save_adapter(policy.model, directory, base)
            policy.model.generation_config.save_pretrained(directory)
        else:
            self._save_merged_weights(directory)
        policy.tokenizer.save_pretrained(directory)
        policy.settings.save(directory)
        seen_hashes = RecordStore(self.run.data_file).load_seen_hashes()
        (directory / SEEN_FILE).write_bytes(encode_json_line(encode_seen_hashes(seen_hashes)))


def _build_generation_config(policy: Policy) -> GenerationConfig:
    """Return the settings with which Transformers' `generate` searches as `decode` does."""
    settings = policy.settings
    if settings.is_decoder_only:
        # Transformers' n-gram ban would also forbid copying from the prompt, so it is left out.
        return GenerationConfig(
            eos_token_id=list(settings.stop_token_ids),
            pad_token_id=settings.eos_token_id,
            min_new_tokens=settings.min_summary_tokens,
            max_new_tokens=settings.max_summary_tokens + 1,
            num_beams=DEFAULT_NUM_BEAMS,
            early_stopping=True,
        )
    start_length = len(settings.decoder_start_ids)
    return GenerationConfig(
        decoder_start_token_id=settings.decoder_start_ids[0],
        forced_bos_token_id=settings.forced_bos_token_id,
        eos_token_id=list(settings.stop_token_ids),
        pad_token_id=policy.tokenizer.pad_token_id,
        min_length=start_length + settings.min_summary_tokens,
        # The summary limits do not count the end token.
        max_length=start_length + settings.max_summary_tokens + 1,
        num_beams=DEFAULT_NUM_BEAMS,
        early_stopping=True,
        no_repeat_ngram_size=settings.no_repeat_ngram,
    )
