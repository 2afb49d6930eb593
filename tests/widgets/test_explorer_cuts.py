import html
import re

import onnx
import pytest

import workbench as wb
from tests.model.test_own_operators_and_cuts import network, no_operators  # noqa: F401
from tests.widgets.test_explorer_state import within
from workbench.widgets.state.design import Design


@pytest.mark.parametrize("name", ["/head/boxes,0", "it's, here", 'a "box"'])
def test_the_cut_that_the_page_suggests_can_be_typed_in_its_box(tmp_path, name):
    proto = network("b = MatMul(x, w)  y = NonZero(b)", "int64[2, n] y")
    proto.graph.node[0].output[0] = proto.graph.node[1].input[0] = name
    explorer = wb.Explorer(wb.load_model(proto), "edge-npu", results=tmp_path)
    session = explorer._session
    session.wait()
    box = next(each for each in within(explorer) if "wb-ends" in each._dom_classes)
    page = "".join(getattr(each, "html", "") for each in within(explorer))
    box.value = html.unescape(re.search("Cut at box: ([^<]*)", page)[1])
    session.wait()
    assert box.layout.display != "none" and session.design.outputs == (name,) and session.shown.result.status == "ok"


def test_a_file_is_read_again_once_its_operator_is_defined_or_changed(tmp_path):
    onnx.save(network("y = acme.Odd(x, w)"), path := tmp_path / "own.onnx")
    design = Design.of(path, "edge-npu")
    assert design.evaluate().status == "unsupported"
    wb.operator("acme::Odd")(lambda op, x, w: x @ w)
    assert design.model.macs == 24
    wb.operator("acme::Odd")(lambda op, x, w: x @ w @ op.Transpose(w) @ w)
    assert design.model.macs == 72
