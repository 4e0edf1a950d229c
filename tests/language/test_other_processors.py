"""The CPU's vectors are portable: right with AVX2 alone, and valid for ARM."""

import pytest
from llvmlite import binding, ir
from processes import run_python

from shortlist.cpu import system, vectors
from shortlist.cpu.emitter import LLVMEmitter, Register, llvm_type
from shortlist.language import float32, int8, int16, int32, int64, select
from shortlist.language.traced import emitter
from shortlist.rules.activations import sigmoid

HASWELL = "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+avx,+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt"


@pytest.mark.skipif(not binding.get_host_cpu_features().get("avx2"), reason="this processor has no AVX2")
def test_kernels_built_for_avx2_give_the_same_results():
    script = """
        import hashlib
        from language.small_calls import small_calls

        calls = small_calls()
        for name in ("argmax of a long row", "topk down columns", "topk by chunk peaks", "flip", "detect"):
            op, args, options, _ = calls[name]
            result = op(*args, **options)
            parts = result if isinstance(result, tuple) else [result]
            print(hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest())
    """
    native = run_python(script)
    assert len(native) == 5
    assert run_python(script, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=HASWELL) == native


def use_the_vector_layer(memory, count):
    vectors.prefetch(memory, count)
    whole, edge = vectors.load(memory, count), vectors.load_first(memory, 0, count)
    mixed = whole.shuffled([*range(whole.lanes)][::-1]) + vectors.lane_numbers(edge) + vectors.spread(memory[1], edge)
    vectors.store(memory, 0, mixed)
    bits = vectors.bits_of((mixed > edge) & vectors.first_lanes(edge, count))
    places = vectors.first_bit(bits) + vectors.last_bit(bits) + vectors.count_bits(bits)
    memory[places] = vectors.lane_max(mixed) + vectors.lane_min(edge) + vectors.lane_sum(whole)
    memory[count] = vectors.lane(vectors.running_sums(mixed), count)
    vectors.store_chosen(memory, places, memory[int64(edge)], bits)
    vectors.store_in_lane(memory, count, places, memory[2], whole.lanes)
    vectors.store_past_cache(memory, places, mixed)
    vectors.finish_stores()
    vectors.store(memory.cast(float32), count, sigmoid(float32(edge)))


def assembly_of(trace, element, triple, processor=""):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        target = binding.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this llvmlite was built without the target {triple}")
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [llvm_type(int64)] * 2), "sample")
    code = ir.IRBuilder(function.append_basic_block())
    token = emitter.set(LLVMEmitter(code))
    try:
        address, count = (Register(argument, int64) for argument in function.args)
        trace(system.pointer_to(address, element), count)
    finally:
        emitter.reset(token)
    code.ret_void()
    module = binding.parse_assembly(str(function.module))
    module.verify()
    return target.create_target_machine(cpu=processor).emit_assembly(module)


@pytest.mark.parametrize("element", [int8, int16, int32, int64], ids=repr)
def test_the_vector_layer_compiles_to_neon(element):
    assembly = assembly_of(use_the_vector_layer, element, "aarch64-unknown-linux-gnu")
    assert ".4s" in assembly  # Four float32 lanes.
    assert "fmla" not in assembly  # A fused multiply-add would round differently from other devices.


def test_a_blend_with_memory_is_stored_without_a_mask():
    def raise_peaks(memory, count):
        peaks, found = vectors.load(memory, 0, 8), vectors.load(memory, count, 8)
        vectors.store(memory, 0, select(found > peaks, found + 1.0, peaks))

    assembly = assembly_of(raise_peaks, float32, "x86_64-unknown-linux-gnu", "znver3")
    assert "vblendvps" in assembly
    assert "maskmov" not in assembly
