import pytest

import workbench as wb
from workbench.crossbar import functional
from workbench.ir import interpreter
from workbench.ir.verifier import faults


def assert_conforms(outcomes):
    assert not outcomes["wrong"]
    assert len(outcomes["passed"]) >= max(700, 9 * len(outcomes["unsupported"]))


def test_the_primitives_are_well_formed_and_give_the_stored_outputs(run_node_cases):
    def run(model, inputs):
        assert not faults(model.graph()) + faults(model.primitives())
        return interpreter.run(model.primitives(), inputs)

    assert_conforms(run_node_cases(run))


@pytest.mark.thorough
def test_compiled_programs_give_the_stored_outputs(run_node_cases):
    chip = wb.load_hardware("isaac", core_count=16)
    assert_conforms(run_node_cases(lambda model, x: functional.run(wb.compile(model, chip), chip.costs(), [x])[0]))
