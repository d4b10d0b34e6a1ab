// The Python module. It names a version by its place in `VERSIONS`, and everything else by its address.
#include <Python.h>

#include "kernel.h"

static PyObject *run(PyObject *module, PyObject *arguments) {
  unsigned long long program, tasks, scratch;
  long long version, count, threads, thread_floats;
  if (!PyArg_ParseTuple(arguments, "LKKLLKL", &version, &program, &tasks, &count, &threads, &scratch, &thread_floats)) {
    return NULL;
  }
  Py_BEGIN_ALLOW_THREADS
  run_tasks(versions[version], (const Program *)(uintptr_t)program, (Task *)(uintptr_t)tasks, count, threads,
            (float *)(uintptr_t)scratch, thread_floats);
  Py_END_ALLOW_THREADS
  return Py_BuildValue("");
}

static PyObject *scratch_floats(PyObject *module, PyObject *arguments) {
  unsigned long long program;
  long long version, streams, steps;
  if (!PyArg_ParseTuple(arguments, "LKLL", &version, &program, &streams, &steps)) return NULL;
  const Int floats = versions[version]->scratch_floats((const Program *)(uintptr_t)program, streams, steps);
  return PyLong_FromLongLong(floats);
}

static PyMethodDef methods[] = {
    {"run", run, METH_VARARGS, "Does the tasks, which are longest first, with the GIL released."},
    {"scratch_floats", scratch_floats, METH_VARARGS, "What one thread needs for so many streams and steps."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "vocoder.cpu._kernel", .m_size = -1, .m_methods = methods,
};

static int add_versions(PyObject *module) {
  PyObject *list = PyList_New(0);
  int failed = !list;
  for (const Version *const *next = versions; *next && !failed; next++) {
    const Version *version = *next;
    PyObject *row =
        Py_BuildValue("siii", version->name, version->runs_here(), version->reads_float16, version->input_offset);
    failed = !row || PyList_Append(list, row) < 0;
    Py_DecRef(row);
  }
  failed = failed || PyModule_AddObjectRef(module, "VERSIONS", list) < 0;
  Py_DecRef(list);
  return failed ? -1 : 0;
}

PyMODINIT_FUNC PyInit__kernel(void) {
  PyObject *module = PyModule_Create(&definition);
  if (!module) return NULL;
  // Python compares this with its own structures. The weights make it change if a field moves from one to another.
  const long structure_bytes = sizeof(Stage) + 3 * sizeof(Layer) + 9 * sizeof(Program) + 27 * sizeof(Task);
  if (add_versions(module) < 0 || PyModule_AddIntConstant(module, "STRUCTURE_BYTES", structure_bytes) < 0) {
    Py_DecRef(module);
    return NULL;
  }
  return module;
}
