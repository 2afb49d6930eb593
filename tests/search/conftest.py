import pytest

import workbench as wb
from tests.search import analytic
from workbench import evaluation
from workbench.search.files.ledger import Trials


@pytest.fixture(scope="session")
def lenet():
    return wb.load_model("lenet")


@pytest.fixture
def quick(monkeypatch, lenet):
    """`sweep` on the analytic cost model. `quick.chips` lists what this process evaluated.

    The sampler is `nsga2` unless one is named, since `bayes` takes ten times as long as the rest of such a trial.
    """
    monkeypatch.setattr("workbench.search.study.DEFAULT_SAMPLER", "nsga2")

    def counted(model, chip, options):
        sweep.chips.append(chip)
        return analytic.evaluate(model, chip, options)

    def sweep(models=lenet, hardware="isaac", space=analytic.SPACE, evaluate=counted, **options):
        monkeypatch.setattr(evaluation, "evaluate_with", evaluate)
        with monkeypatch.context() as patch:
            if evaluate is counted:  # it counts in this process, so it must run here
                patch.setattr(Trials, "was_cut_short", lambda trials: False)
            return wb.sweep(models, hardware, space, progress=False, **options)

    sweep.chips = []
    return sweep
