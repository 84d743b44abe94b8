"""The pass of vLLM's compiler that turns an allreduce, an RMSNorm and a static conversion to FP8 into one op.

vLLM's own pass is built on FlashInfer, and has patterns for two values of epsilon. This one follows each norm's
arguments and users instead.
"""

import operator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch._guards import detect_fake_mode
from torch._higher_order_ops.auto_functionalize import auto_functionalized
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from vllm.compilation.passes.vllm_inductor_pass import VllmPatternMatcherPass

from weft._engines import ops

aten, prims = torch.ops.aten, torch.ops.prims

_CONVERT = prims.convert_element_type.default
_VIEWS = (aten.view.default, aten.reshape.default, aten.unsqueeze.default)
_FP8 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz)


class _Norm(NamedTuple):
    summands: tuple[Node, ...]  # the input, with or without a residual, in either order
    total: Node | None  # what the summands add up to, unless nothing uses it
    output: Node | None
    weight: Any
    epsilon: float


class _Conversion(NamedTuple):
    codes: Node
    scale: Node
    view: Node | None = None  # between the norm and the conversion


def _is(node: object, *targets: object) -> bool:
    return isinstance(node, Node) and node.target in targets


def _value(node: Any) -> Any:
    return node.meta.get("val") if isinstance(node, Node) else node


def _arguments(node: Node) -> list[Any]:
    return [*node.args, *node.kwargs.values()]


def _item(node: Node, index: int) -> Node | None:
    return next((user for user in node.users if _is(user, operator.getitem) and user.args[1] == index), None)


def _gamma(weight: Any) -> tuple[Any, float]:
    """Gemma's norms take `weight.float() + 1`."""
    adds_one = _is(weight, aten.add.Tensor) and weight.args[1] == 1 and not weight.kwargs
    if adds_one and _is(weight.args[0], _CONVERT) and _value(weight).dtype == torch.float32:
        return weight.args[0].args[0], 1.0
    return weight, 0.0


def _static_scale(scale: Any) -> Node | None:
    while _is(scale, *_VIEWS):
        scale = scale.args[0]
    return scale if _is_one_f32(scale) and scale.op == "placeholder" else None


def _is_one_f32(node: Any) -> bool:
    value = _value(node)
    return isinstance(value, torch.Tensor) and value.dtype == torch.float32 and str(value.numel()) == "1"


def _conversion_by_kernel(user: Any) -> _Conversion | None:
    if not _is(user, auto_functionalized) or user.args[0].name() != "_C::static_scaled_fp8_quant":
        return None
    codes, scale = _item(user, 1), _static_scale(user.kwargs["scale"])
    return _Conversion(codes, scale) if codes and scale else None


def _conversion_by_arithmetic(user: Node) -> _Conversion | None:
    """`(norm.float() * scale.reciprocal()).clamp(-largest, largest).to(fp8)`."""
    steps: list[Any] = [user]
    while len(steps) < 5 and len(steps[-1].users) == 1:
        steps += steps[-1].users
    targets = [_CONVERT, aten.mul.Tensor, aten.clamp_min.default, aten.clamp_max.default, _CONVERT]
    if [step.target for step in steps] != targets:
        return None
    widened, scaled, above, below, codes = steps
    if (
        widened.args[1] != torch.float32
        or codes.args[1] not in _FP8
        or not _is(scaled.args[1], aten.reciprocal.default)
    ):
        return None
    largest, scale = torch.finfo(codes.args[1]).max, _static_scale(scaled.args[1].args[0])
    return _Conversion(codes, scale) if scale and (above.args[1], below.args[1]) == (-largest, largest) else None


def _conversion(norm: Node) -> _Conversion | None:
    """The fused call cannot make codes that are padded with rows."""
    for source in norm, *(user for user in norm.users if _is(user, *_VIEWS) and len(user.users) == 1):
        for user in source.users:
            found = _conversion_by_kernel(user) or _conversion_by_arithmetic(user)
            if found and statically_known_true(sym_eq(_value(found.codes).shape, _value(source).shape)):
                return found._replace(view=None if source is norm else source)
    return None


def _norm(node: Any) -> _Norm | None:
    """Models that vLLM takes from Transformers add their residual by themselves."""
    adds = _is(node, torch.ops.vllm_ir.fused_add_rms_norm.default)
    if not adds and not _is(node, torch.ops.vllm_ir.rms_norm.default):
        return None
    x, *rest = _arguments(node)
    residual: Any = rest.pop(0) if adds else None
    weight, epsilon, *variance_size = rest
    if weight is None or any(variance_size):
        return None
    if adds:
        return _Norm((x, residual), _item(node, 1), _item(node, 0), weight, epsilon)
    is_sum = _is(x, aten.add.Tensor) and not x.kwargs and all(isinstance(each, Node) for each in x.args)
    return _Norm(x.args if is_sum else (x,), x, node, weight, epsilon)


def _allreduce(summand: Any) -> Any:
    """The allreduce whose result this is, or is the only view of."""
    while _is(summand, *_VIEWS) and len(summand.args[0].users) == 1:
        summand = summand.args[0]
    return summand if _is(summand, torch.ops.vllm.all_reduce.default) else None


def _call(graph: Graph, before: Node, target: Any, *arguments: Any) -> Node:
    fake_mode: Any = detect_fake_mode([_value(each) for each in graph.find_nodes(op="placeholder")])
    with graph.inserting_before(before), fake_mode:
        node = graph.call_function(target, arguments)
        node.meta["val"] = target(*map_arg(arguments, _value))
    return node


def _fuse(graph: Graph, norm: _Norm, node: Node) -> bool:
    input = next(filter(_allreduce, norm.summands), None)
    if not input or not norm.output:
        return False
    allreduce, (gamma, offset) = _allreduce(input), _gamma(norm.weight)
    partial, group = _arguments(allreduce)
    residual = next((each for each in norm.summands if each is not input), None)
    # The op writes no sum without the residual, and what it writes is not there for earlier nodes.
    if len(norm.summands) == 2 and (not residual or len(input.users) > 1):
        return False
    if norm.total and any(user < node for user in norm.total.users):
        return False
    if group not in ops.colls or not ops.can_fuse(_value(input), _value(residual), _value(gamma)):
        return False

    conversion = _conversion(norm.output)
    needs_norm = not conversion or len(norm.output.users) > 1
    scale, codes = (conversion.scale, _value(conversion.codes).dtype) if conversion else (None, None)
    source = partial if input is allreduce else input
    fields = group, source, residual, gamma, norm.epsilon, offset, scale, needs_norm, codes, 0
    fused = _call(graph, node, torch.ops.weft_engines.allreduce_rmsnorm.default, *fields)
    outputs = [_call(graph, node, operator.getitem, fused, index) for index in range(len(_value(fused)))]
    if norm.total:
        norm.total.replace_all_uses_with(outputs[0], delete_user_cb=lambda user: user is not fused)
    if input is not allreduce:
        allreduce.replace_all_uses_with(partial)  # the views now shape the op's input
    if needs_norm:
        norm.output.replace_all_uses_with(outputs[1])
    if conversion:
        view, new = conversion.view, outputs[-1]
        conversion.codes.replace_all_uses_with(_call(graph, view, view.target, new, *view.args[1:]) if view else new)
    return True


class FusionPass(VllmPatternMatcherPass):
    """It applies to every range of batch sizes, so that a row's bits do not depend on its batch."""

    def __call__(self, graph: Graph) -> None:
        self.matched_count = sum(_fuse(graph, norm, node) for node in list(graph.nodes) if (norm := _norm(node)))
        self.match_table["weft"] += self.matched_count
        graph.eliminate_dead_code()

    def uuid(self) -> str:
        return str(self.hash_source(Path(__file__).read_text(), Path(ops.__file__).read_text()))
