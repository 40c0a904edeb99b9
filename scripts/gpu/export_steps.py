"""Write each family's compiled step as StableHLO, with its input and TensorFlow's result.

Usage: python scripts/gpu/export_steps.py FOLDER. `run_steps.py` runs them with JAX alone.
This also lists the operations of each training loop that have no kernel for a GPU.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

from tfhybrid import zoo
from tfhybrid.fields import solver
from tfhybrid.ode import batched
from tfhybrid.training import batches, search
from tfhybrid.training.arrays import Data
from tfhybrid.training.progress import Progress
from tfhybrid.zoo import drug_action

GROUPS = 1024


def problems():
    table = drug_action.simulate("emax", 0.03)
    chips = zoo.go_or_grow.simulate(times=np.linspace(0, 10, 6), noise=0.02)
    for name, model, data in (
        ("ude", zoo.from_preset("drug_action", model="UDE"), table),
        ("upinn", zoo.from_preset("drug_action"), table),
        ("pgnniv_rollout", zoo.from_preset("go_or_grow"), chips),
        ("pgnniv_one_step", zoo.from_preset("go_or_grow"), zoo.go_or_grow.simulate()),
        ("cmct_paper", zoo.from_preset("cmct_paper"), zoo.drug_combinations.simulate()),
    ):
        yield name, model.engine.pose(Data(data), Progress(0))


def between_frames(problem):
    """A roll-out's records are ragged, so XLA has only the way from one frame to the next."""
    layout, grids = problem.layout, tf.nest.map_structure(np.asarray, problem._grids)
    width, ends = layout.shared + layout.local, np.asarray(problem._sites.drives)[:2]
    setup = solver.Setup(grids.x[0], grids.chosen[0], np.zeros(0), ends)
    state = np.zeros((len(setup.x), len(layout.system.states), 1 + width))
    state[..., 0] = grids.starts.profile[0, 0, :, None]
    numbers = problem.constants, 1e-4, setup, np.array([16.0, 1e4]), state, 1e-3, 0.0
    given = tf.nest.map_structure(np.asarray, numbers)
    return solver._advance(layout, width), np.asarray(problem.point)[: layout.shared], given


def steps():
    """Yield a name, a program, its point and other arguments, and the loop around it."""
    for name, problem in problems():
        (program, arguments), point = problem.program(), np.asarray(problem.point)
        given = np.float64(0.03), *arguments
        if name == "pgnniv_rollout":
            yield name, *between_frames(problem), search.loop(program, problem.equations)
            continue
        yield name, program, point, given, search.loop(program, problem.equations)
        if name == "ude":
            program = batched.program(problem.layout, False, False, GROUPS)
            point, *given = (np.repeat(x[None], GROUPS, axis=0) for x in (point, *given))
            point += np.random.default_rng(0).normal(0, 0.01, point.shape)
            yield "fit_many", program, point, given, batches._step(program)


def stablehlo(program, point, given):
    """Return a program as a function of its point alone."""
    given = tf.nest.map_structure(np.asarray, given)  # a captured tensor would be an argument
    whole = tf.function(lambda x: program(x, *given)[0], jit_compile=True, autograph=False)
    return whole.experimental_get_compiler_ir(tf.constant(point))(stage="stablehlo")


def without_gpu_kernel(function):
    """Return the floating-point operations, outside XLA, that only a CPU can run."""
    graph = function.graph.as_graph_def()
    library = {f.signature.name: f for f in graph.library.function}
    found, seen, waiting = set(), set(), list(graph.node)
    while waiting:
        node = waiting.pop()
        assert not node.device, f"{node.name} names a device"
        for called in (a.func.name for a in node.attr.values() if a.func.name not in ("", *seen)):
            seen.add(called)
            if not library[called].attr["_XlaMustCompile"].b:
                waiting += library[called].node_def
        types = {k: a.type for k, a in node.attr.items() if a.type}
        if tf.float64.as_datatype_enum in types.values() and not any(
            kernel.device_type in ("GPU", "DEFAULT")
            and all(
                types[c.name] in c.allowed_values.list.type
                for c in kernel.constraint
                if c.name in types
            )
            for kernel in get_registered_kernels_for_op(node.op).kernel
        ):
            found.add(node.op)
    return sorted(found)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, program, point, given, loop in steps():
        (folder / f"{name}.mlir").write_text(stablehlo(program, point, given))
        np.savez(folder / f"{name}.npz", point=point, rows=program(point, *given)[0])
        print(f"{name}: without a GPU kernel: {without_gpu_kernel(loop) or 'none'}", flush=True)
