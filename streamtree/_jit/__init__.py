"""Just-in-time compilation: the kernel decorators, and every hook into Numba, LLVM and CPython.

| Module       | Job                                                                   |
| ------------ | --------------------------------------------------------------------- |
| `kernels`    | The decorators for compiled functions, and their cache on disk.       |
| `compiler`   | A faster way to compile, built on Numba's internals.                  |
| `lanes`      | Arithmetic on eight floats at once (SIMD).                            |
| `intrinsics` | Single processor instructions for which Numba has no function.        |
| `addresses`  | Passing arrays and dicts to a kernel without Numba's cost per call.   |

Only `compiler` uses Numba's internals, and the rest use its documented extension API. `kernels` holds the
one guard: it imports `compiler` only under a release of Numba that the tests have run on. Under any other,
plain Numba compiles the same kernels, with the same results, and takes several times as long to do so.
`make test-slow` checks that.
"""
