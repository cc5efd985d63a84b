"""The run that makes a fit's model, and what stands in for it when it is cut short."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from hgb.errors import InputError
from hgb.model.model import Model
from hgb.params import Settings
from hgb.training import metadata, resuming
from hgb.training.auto import presets
from hgb.training.auto.planning import Plan
from hgb.training.ensembles.seed_averaging import SeedAverage
from hgb.training.fit_context import FitContext
from hgb.training.loop import HELD_OUT, OutOfTime, TrainResult, run_rounds
from hgb.training.validation.validation_split import describe_held_out, train_masks

_DERIVING_TIME = 0.7  # of the time limit, by which the features must be ready
_CAUGHT_UP = 0.7  # of the best trial's rounds times its rate
_UNDERIVED = {"target_statistics": False, "n_models": 1} | dict.fromkeys((*presets.DERIVED, "views"))


class FinalRun:
    def __init__(self, context: FitContext, plan: Plan) -> None:
        self._context = context
        self._state = context.state
        self._params = plan.params
        self._trial = plan.trial

    def train(self) -> Model:
        """The final run's model; or the best trial's, if training is cut short before the run has caught up with it."""
        state, trial = self._state, self._trial
        state.has_tried = trial is not None
        ensemble = self._ensemble_in_time()
        if ensemble is None:
            state.stopped = state.stopped or "time_limit"
            return self._saved(self._trial_model())
        result = run_rounds(ensemble, state, checkpoint=partial(self._model, running=True))
        if state.stopped in ("interrupt", "time_limit") and self._is_behind_trial(result, ensemble):
            model = self._trial_model()
            self._saved(self._model(result) if result.rounds else model)  # the run can be resumed, and a trial cannot
            return model
        return self._saved(self._model(result))

    def _ensemble_in_time(self) -> SeedAverage | None:
        """If time is short, None where a trial can stand in, and else one that derives no features."""
        if not self._state.stopped:
            try:
                return self._ensemble(partial(self._state.check_spent, _DERIVING_TIME))
            except OutOfTime:
                pass
        if self._trial is not None:
            return None
        if self._state.stopped == "interrupt":
            raise KeyboardInterrupt
        self._params = self._params | {name: value for name, value in _UNDERIVED.items() if name in self._params}
        return self._ensemble(lambda: None)

    def _ensemble(self, check: Callable[[], None]) -> SeedAverage:
        context, settings, train_mask = self._context, Settings(**self._params), None
        if settings.early_stopping_rounds and not context.train_set.evals:
            masks = train_masks(context.train_set, settings.random_state, settings.validation_fraction, 1)
            if not masks:
                raise InputError(
                    f"validation_fraction={settings.validation_fraction} leaves no rows or groups on one side, so "
                    "early_stopping_rounds cannot work. Change it, or pass an eval_set."
                )
            train_mask = masks[0]
        return SeedAverage(context.pipeline, settings, context.pool, [train_mask] * settings.n_models, check=check)

    def _is_behind_trial(self, result: TrainResult, ensemble: SeedAverage) -> bool:
        if (trial := self._trial) is None:
            return False
        steps = result.rounds * ensemble.settings.learning_rate
        return steps < _CAUGHT_UP * trial.result.rounds * trial.ensemble.settings.learning_rate

    def _saved(self, model: Model) -> Model:
        self._state.save(lambda: model, always=True)
        return model

    def _trial_model(self) -> Model:
        assert self._trial
        return self._model(self._trial.result, is_trial=True)

    def _model(self, result: TrainResult, running: bool = False, is_trial: bool = False) -> Model:
        """The model of `result`, with how it was trained and, if it is unfinished, how to finish it."""
        state, train_set, user_params = self._state, self._context.train_set, self._context.user_params
        if not result.rounds and state.stopped == "interrupt":
            raise KeyboardInterrupt
        history = result.history if self._trial is None else self._trial.result.history | result.history
        stopped = state.stopped or ("time_limit" if state.shortened else None)
        written = metadata.write(user_params, self._repeating_params(result.rounds), history, stopped, state.notices)
        if HELD_OUT in history:
            measured = result if HELD_OUT in result.history or self._trial is None else self._trial.result
            written["held_out"] = {"rows": describe_held_out(train_set), "round": measured.rounds}
        if train_set.time is None and (last_dates := train_set.last_dates()):
            written["last_dates"] = last_dates
        is_unfinished = presets.runs_trials(user_params) and (running or state.stopped)
        if is_unfinished and not (is_trial and train_set.init_model):
            written["plan"] = resuming.write_plan(train_set, None if is_trial else self._params)
        return replace(result.model(), metadata=written)

    def _repeating_params(self, rounds: int) -> dict[str, Any]:
        """Parameters that train the same model again, without whatever the preset used to choose its rounds."""
        params: dict[str, Any] = self._params | {"preset": "plain"}
        holds_out = params.get("early_stopping_rounds") and not self._context.train_set.evals
        if not (holds_out or self._context.user_params.get("early_stopping_rounds")):
            params = {name: value for name, value in params.items() if name not in resuming.STOPPING}
            params["n_estimators"] = max(rounds, 1)
        if not Settings(**params).samples_rows:
            params.pop("sampling", None)
        return params
