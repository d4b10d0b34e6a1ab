// The Python module. It names every array by its address.
#include <Python.h>

#include "host.h"

// Work on fewer bytes than this takes less time than getting the GIL back would.
enum { BRIEF_BYTES = 1 << 18 };

static PyThreadState *release_gil(long long bytes) { return bytes > BRIEF_BYTES ? PyEval_SaveThread() : NULL; }

static void regain_gil(PyThreadState *released) {
  if (released) PyEval_RestoreThread(released);
}

static PyObject *copy(PyObject *module, PyObject *arguments) {
  unsigned long long address;
  long long count, cores, bytes = 0;
  if (!PyArg_ParseTuple(arguments, "KLL", &address, &count, &cores)) return NULL;
  const Run *runs = (const Run *)(uintptr_t)address;
  for (long long i = 0; i < count; i++) bytes += runs[i].size;
  PyThreadState *released = release_gil(bytes);
  copy_runs(runs, bytes, cores);
  regain_gil(released);
  return Py_BuildValue("");
}

static PyObject *make_seams(PyObject *module, PyObject *arguments) {
  unsigned long long earlier_at, later_at;
  long long count;
  int length;
  if (!PyArg_ParseTuple(arguments, "KKLi", &earlier_at, &later_at, &count, &length)) return NULL;
  const int64_t *earlier = (const int64_t *)(uintptr_t)earlier_at, *later = (const int64_t *)(uintptr_t)later_at;
  PyThreadState *released = release_gil(count * length * sizeof(float));
  for (long long i = 0; i < count; i++) make_seam((float *)(uintptr_t)earlier[i], (float *)(uintptr_t)later[i], length);
  regain_gil(released);
  return Py_BuildValue("");
}

static PyObject *summary_of(PyObject *module, PyObject *arguments) {
  unsigned long long values, harmless;
  long long frames, bins, groups;
  int is_frames_first;
  if (!PyArg_ParseTuple(arguments, "KLLpKL", &values, &frames, &bins, &is_frames_first, &harmless, &groups)) {
    return NULL;
  }
  const Block block = {(const float *)(uintptr_t)values, frames, bins, is_frames_first};
  const Summary found = summarise(block, (const float *)(uintptr_t)harmless, groups);
  return Py_BuildValue("dddddii", found.least, found.most, found.total, found.squares, found.steps, found.has_zero,
                       found.is_loud);
}

static PyObject *within_full_scale(PyObject *module, PyObject *arguments) {
  unsigned long long audio;
  long long count;
  if (!PyArg_ParseTuple(arguments, "KL", &audio, &count)) return NULL;
  return PyBool_FromLong(is_within_full_scale((const float *)(uintptr_t)audio, count));
}

static PyObject *to_pcm(PyObject *module, PyObject *arguments) {
  unsigned long long pcm, audio;
  long long count;
  if (!PyArg_ParseTuple(arguments, "KKL", &pcm, &audio, &count)) return NULL;
  PyThreadState *released = release_gil(count * sizeof(int16_t));
  make_pcm((int16_t *)(uintptr_t)pcm, (const float *)(uintptr_t)audio, count);
  regain_gil(released);
  return Py_BuildValue("");
}

static PyMethodDef methods[] = {
    {"copy", copy, METH_VARARGS, "Copies so many runs, on up to so many cores."},
    {"make_seams", make_seams, METH_VARARGS, "Makes so many seams, from two lists of their versions' addresses."},
    {"summary_of", summary_of, METH_VARARGS, "The fields of a block's Summary."},
    {"within_full_scale", within_full_scale, METH_VARARGS, "Whether all of so many samples lie from -1 to 1."},
    {"to_pcm", to_pcm, METH_VARARGS, "Rounds so many samples to 16 bits."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "vocoder._host", .m_size = -1, .m_methods = methods,
};

PyMODINIT_FUNC PyInit__host(void) { return PyModule_Create(&definition); }
