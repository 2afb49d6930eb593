from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.crossbar.backend import execute
from workbench.crossbar.formats.manifest import VERSION
from workbench.crossbar.isa import BINARY, UNARY, Op
from workbench.storage.arrays import load_arrays


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_program_of_every_format_version_computes_its_stored_output(version):
    """Each was compiled by the release that brought its version. The output is onnxruntime's. Never remake one."""
    folder = Path(__file__).parent / "stored" / f"version-{version}"
    program, chip = wb.load_program(folder), wb.load_hardware(folder / "hardware.yaml")
    inputs, expected = (load_arrays(f"{folder}-{side}.npz") for side in ("inputs", "outputs"))
    outputs = execute(program, chip, inputs)
    assert outputs.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(outputs[name], array, atol=1e-5 * np.abs(array).max(), strict=True)
    result = wb.simulate(program, chip)
    assert result.status == "ok"
    assert {"conv1", "dense1"} <= set(result.layers["layer"])


def test_a_program_of_version_1_keeps_all_that_was_stored():
    folder = Path(__file__).parent / "stored/version-1"
    program = wb.load_program(folder)
    assert (program.name, program.mode, program.batch, program.macs) == ("stored", "latency", 1, 10440)
    assert (program.weight_bits, program.global_memory_bytes) == (8, 134)
    assert program.local_memory_bytes.tolist() == [576, 684, 644]
    assert program.hardware == wb.load_hardware(folder / "hardware.yaml")
    per_layer = dict(zip(program.layer_names, np.bincount(program.layer_ids), strict=True))
    assert per_layer == {"conv1": 158, "conv2": 104, "max_pool1": 40, "dense1": 30}
    assert program.weight_map().values.tolist()[2:] == [
        [1, 1, 2, 2, True, "conv1", 45, 24, 0, 0, 0],
        [2, 0, 0, 1, True, "dense1", 64, 5, 0, 0, 2],
        [2, 1, 1, 1, True, "dense1", 8, 5, 64, 0, 3],
    ]


def test_the_codes_in_stored_programs_keep_their_meaning():
    """The stored program uses only some of them."""
    names = """nop sldi sld sadd ssub smul saddi smuli setbw mvmul vvadd vvsub vvmul vvdmul vvmax vvsll vvsra vavg vrelu
        vtanh vsigm vmv vrsu vrsl ld st lldi lmv send recv wait sync vfunc vvfunc ldx wld vmmul vwmul vwmac"""
    assert [Op[name.upper()] for name in names.split()] == [*range(21), *range(22, 33), *range(64, 71)]
    assert " ".join(UNARY[:14]) == "exp log sqrt rsqrt erf gelu gelu_tanh softplus abs sign round floor sin cos"
    assert " ".join(BINARY[:7]) == "min div pow fmod equal less mask"


def test_a_program_of_version_2_keeps_its_layers_widths():
    program = wb.load_program(Path(__file__).parent / "stored/version-2")
    (layer,) = program.narrow_layers
    assert (program.layer_names[layer.number], layer.weight_bits, layer.activation_bits) == ("conv1", 4, 3)
    assert "mbiw=4, relu=0, dbiw=3" in "".join(map(program.listing, program.core_ids))
