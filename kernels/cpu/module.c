// The Python module: picks an instruction set, and deals tasks out to threads with the GIL released.
#include <Python.h>

#include "kernel.h"
#include "thread.h"

enum { MAX_THREADS = 256 };

#ifdef __x86_64__
#include <cpuid.h>

static const Routines *best_routines(void) {
  unsigned eax, ebx, ecx, edx;
  const int f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;  // which older compilers cannot name
  return f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &avx2_routines : &portable_routines;
}
#else
static const Routines *best_routines(void) { return &portable_routines; }
#endif

static const Routines *best;

// One thread's tasks: every `threads`-th from `first` on.
typedef struct {
  const Routines *routines;
  const Network *network;
  Task *tasks;
  Int count, first, threads;
  float *scratch;
  pthread_t thread;
  int started, spare_core;
} Share;

static void *do_share(void *argument) {
  const Share *share = argument;
  Int next = share->first, left = (share->count - next + share->threads - 1) / share->threads;
  for (Int groups = (left + GROUP - 1) / GROUP; groups; groups--) {
    Task *tasks[GROUP];
    const Int count = left / groups;
    for (Int s = 0; s < count; s++, next += share->threads) tasks[s] = &share->tasks[next];
    share->routines->advance(share->network, tasks, count, share->spare_core, share->scratch);
    left -= count;
  }
  return NULL;
}

static void do_shares(Share *shares, Int threads) {
  for (Int i = 1; i < threads; i++) shares[i].started = start_thread(&shares[i].thread, do_share, &shares[i]);
  for (Int i = 0; i < threads; i++) {
    if (shares[i].started) pthread_join(shares[i].thread, NULL);
    else do_share(&shares[i]);
  }
}

static PyObject *run(PyObject *module, PyObject *arguments) {
  unsigned long long network, tasks, scratch;
  long long count, threads, stride;
  int spare_core, portable;
  if (!PyArg_ParseTuple(arguments, "KKLKLLpp", &network, &tasks, &count, &scratch, &stride, &threads, &spare_core,
                        &portable)) {
    return NULL;
  }
  threads = least(least(threads, count), MAX_THREADS);
  Share shares[MAX_THREADS];
  for (Int i = 0; i < threads; i++) {
    shares[i] = (Share){
        .routines = portable ? &portable_routines : best,
        .network = (const Network *)(uintptr_t)network,
        .tasks = (Task *)(uintptr_t)tasks,
        .count = count,
        .first = i,
        .threads = threads,
        .scratch = (float *)(uintptr_t)scratch + i * stride,
        .spare_core = spare_core,
    };
  }
  Py_BEGIN_ALLOW_THREADS
  do_shares(shares, threads);
  Py_END_ALLOW_THREADS
  return Py_BuildValue("");
}

static PyObject *scratch_floats(PyObject *module, PyObject *arguments) {
  unsigned long long network;
  long long streams;
  if (!PyArg_ParseTuple(arguments, "KL", &network, &streams)) return NULL;
  return PyLong_FromLongLong(best->scratch_floats((const Network *)(uintptr_t)network, least(streams, GROUP)));
}

static PyMethodDef methods[] = {
    {"run", run, METH_VARARGS, "Does the tasks, which are longest first."},
    {"scratch_floats", scratch_floats, METH_VARARGS, "What one thread needs for so many streams."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "vocoder.cpu._kernel", .m_size = -1, .m_methods = methods,
};

PyMODINIT_FUNC PyInit__kernel(void) {
  best = best_routines();
  PyObject *module = PyModule_Create(&definition);
  if (!module) return NULL;
  // Weighted, so that a field moved from one to another shows.
  const long structure_bytes = sizeof(Stage) + 3 * sizeof(Layer) + 9 * sizeof(Network) + 27 * sizeof(Task);
  if (PyModule_AddIntConstant(module, "AVX2", best != &portable_routines) < 0 ||
      PyModule_AddIntConstant(module, "PORTABLE_HALVES", portable_routines.halves) < 0 ||
      PyModule_AddIntConstant(module, "MAX_THREADS", MAX_THREADS) < 0 ||
      PyModule_AddIntConstant(module, "STRUCTURE_BYTES", structure_bytes) < 0) {
    Py_DecRef(module);
    return NULL;
  }
  return module;
}
