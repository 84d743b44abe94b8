/* What ctypes cannot do, or not fast enough: DLPack, a collective's call, and answering signals. */
#define Py_LIMITED_API 0x030a0000
#include <Python.h>
#include <weft/coll.h>
#include <weft/interrupt.h>
#include <weft/support.h>
#include <weft/task.h>

#include "bindings/python/dlpack.h"

static const char LEGACY[] = "dltensor", VERSIONED[] = "dltensor_versioned", EXCHANGE[] = "dlpack_exchange_api";

/* (address, count, code << 16 | bits, device kind, device, contiguous, writable, stream or None) */
static PyObject *describe(const dlpack_tensor *tensor, bool writable, PyObject *stream) {
  long long count = 1;
  bool contiguous = true;
  for (int i = tensor->dimensions - 1; i >= 0; i--) {
    contiguous &= !tensor->strides || tensor->shape[i] == 1 || tensor->strides[i] == count;
    count *= tensor->shape[i];
  }
  return Py_BuildValue("KLiiiOOO", (unsigned long long)(uintptr_t)tensor->data + tensor->byte_offset, count,
                       tensor->code << 16 | tensor->bits * tensor->lanes, tensor->device_kind, tensor->device,
                       contiguous || !count ? Py_True : Py_False, writable ? Py_True : Py_False, stream);
}

static PyObject *read_capsule(PyObject *module, PyObject *capsule) {
  (void)module;
  if (!PyCapsule_IsValid(capsule, VERSIONED)) {
    const dlpack_legacy *legacy = PyCapsule_GetPointer(capsule, LEGACY);
    return legacy ? describe(&legacy->tensor, true, Py_None) : NULL;
  }
  const dlpack_versioned *held = PyCapsule_GetPointer(capsule, VERSIONED);
  if (held->major != DLPACK_VERSION) return PyErr_Format(PyExc_BufferError, "it speaks DLPack %u", held->major);
  return describe(&held->tensor, !(held->flags & DLPACK_READ_ONLY), Py_None);
}

static const dlpack_exchange *usable_exchange(PyObject *capsule) {
  const dlpack_exchange *table = PyCapsule_IsValid(capsule, EXCHANGE) ? PyCapsule_GetPointer(capsule, EXCHANGE) : NULL;
  while (table && table->major != DLPACK_VERSION) table = table->older;
  return table && table->borrow ? table : NULL;
}

static PyObject *can_borrow(PyObject *module, PyObject *capsule) {
  (void)module;
  return PyBool_FromLong(usable_exchange(capsule) != NULL);
}

/* borrow(exchange, array) makes no capsule, and asks the framework for its stream without going through Python. */
static PyObject *borrow(PyObject *module, PyObject *const *args, Py_ssize_t count) {
  (void)module;
  const dlpack_exchange *table = count == 2 ? usable_exchange(args[0]) : NULL;
  if (!table) return PyErr_Format(PyExc_TypeError, "borrow takes a DLPack exchange table and an array");
  dlpack_tensor tensor;
  void *stream = NULL;
  if (table->borrow(args[1], &tensor)) return NULL;
  if (tensor.device_kind != DLPACK_CPU && table->current_stream(tensor.device_kind, tensor.device, &stream))
    return NULL;
  PyObject *number = PyLong_FromVoidPtr(stream), *described = number ? describe(&tensor, true, number) : NULL;
  Py_XDECREF(number);
  return described;
}

typedef struct loan {
  union {
    dlpack_legacy legacy;
    dlpack_versioned versioned;
  };
  int64_t bytes, stride;
} loan;

/* A framework may give the memory back on any thread, and after Python has ended. */
static void end_loan(void *lent, PyObject *owner) {
  free(lent);
  if (!Py_IsInitialized()) return;
  PyGILState_STATE state = PyGILState_Ensure();
  Py_DECREF(owner);
  PyGILState_Release(state);
}

static void end_legacy_loan(dlpack_legacy *lent) { end_loan(lent, lent->owner); }
static void end_versioned_loan(dlpack_versioned *lent) { end_loan(lent, lent->owner); }

/* Whoever takes the memory over renames the capsule. */
static void end_unclaimed_loan(PyObject *capsule) {
  if (PyCapsule_IsValid(capsule, LEGACY)) end_legacy_loan(PyCapsule_GetPointer(capsule, LEGACY));
  else if (PyCapsule_IsValid(capsule, VERSIONED)) end_versioned_loan(PyCapsule_GetPointer(capsule, VERSIONED));
}

/* lend(owner, address, bytes, device kind, device, versioned) gives a capsule of bytes that keeps `owner` alive. */
static PyObject *lend(PyObject *module, PyObject *args) {
  (void)module;
  PyObject *owner;
  unsigned long long address;
  long long bytes;
  int kind, device, versioned;
  if (!PyArg_ParseTuple(args, "OKLiip", &owner, &address, &bytes, &kind, &device, &versioned)) return NULL;
  loan *lent = malloc(sizeof *lent);
  if (!lent) return PyErr_NoMemory();
  lent->bytes = bytes, lent->stride = 1;
  dlpack_tensor tensor = {(char *)address, kind, device, 1, DLPACK_UNSIGNED, 8, 1, &lent->bytes, &lent->stride, 0};
  if (versioned) lent->versioned = (dlpack_versioned){DLPACK_VERSION, 0, owner, end_versioned_loan, 0, tensor};
  else lent->legacy = (dlpack_legacy){tensor, owner, end_legacy_loan};
  PyObject *capsule = PyCapsule_New(lent, versioned ? VERSIONED : LEGACY, end_unclaimed_loan);
  if (capsule) Py_INCREF(owner);
  else free(lent);
  return capsule;
}

static bool read_word(PyObject *integer, size_t *word) {
  return integer && ((*word = PyLong_AsSize_t(integer)) != (size_t)-1 || !PyErr_Occurred());
}

enum { CALL_FIELDS = 7 };

static weft_call call_of(const size_t fields[CALL_FIELDS]) {
  return (weft_call){(weft_collective)fields[0], (void *)fields[1],  (void *)fields[2], fields[3],
                     (weft_type)fields[4],       (weft_op)fields[5], (int)fields[6]};
}

/* call(coll, collective, in, out, count, type, op, root, stream, options) is weft_coll_call, on integers. */
static PyObject *call(PyObject *module, PyObject *const *args, Py_ssize_t count) {
  (void)module;
  size_t words[10];
  if (count != 10) return PyErr_Format(PyExc_TypeError, "call takes 10 integers");
  for (int i = 0; i < count; i++)
    if (!read_word(args[i], &words[i])) return NULL;
  weft_call what = call_of(words + 1);
  PyThreadState *python = PyEval_SaveThread();
  weft_status status = weft_coll_call((weft_coll *)words[0], &what, (weft_stream)words[8], (void *)words[9]);
  PyEval_RestoreThread(python);
  return PyLong_FromLong(status);
}

/* group(coll, calls, stream, options) is weft_coll_group, on integers. `calls` is a list of tuples of their fields. */
static PyObject *group(PyObject *module, PyObject *args) {
  (void)module;
  unsigned long long coll, stream, options;
  PyObject *listed;
  if (!PyArg_ParseTuple(args, "KO!KK", &coll, &PyList_Type, &listed, &stream, &options)) return NULL;
  Py_ssize_t count = PyList_Size(listed);
  WEFT_SCOPED weft_call *calls = count <= INT_MAX ? malloc((count + 1) * sizeof *calls) : NULL;
  if (!calls) return PyErr_NoMemory();
  for (Py_ssize_t i = 0; i < count; i++) {
    size_t fields[CALL_FIELDS];
    for (int k = 0; k < CALL_FIELDS; k++)
      if (!read_word(PyTuple_GetItem(PyList_GetItem(listed, i), k), &fields[k])) return NULL;
    calls[i] = call_of(fields);
  }
  PyThreadState *python = PyEval_SaveThread();
  weft_status status = weft_coll_group((weft_coll *)coll, calls, (int)count, (weft_stream)stream, (void *)options);
  PyEval_RestoreThread(python);
  return PyLong_FromLong(status);
}

/* What a signal's handler has raised in this thread's wait. ctypes must not find it set when the C call returns. */
static _Thread_local struct python_error {
  PyObject *type, *value, *traceback;
} raised;

static bool run_signal_handlers(void) {
  PyGILState_STATE state = PyGILState_Ensure();
  if (!raised.type && PyErr_CheckSignals()) PyErr_Fetch(&raised.type, &raised.value, &raised.traceback);
  PyGILState_Release(state);
  return raised.type;
}

/* answer_signals(work, cancel) calls `work`, whose waits run signals' handlers. If one raises, it calls `cancel`, and
 * raises that in place of what `work` gave. */
static PyObject *answer_signals(PyObject *module, PyObject *const *args, Py_ssize_t count) {
  (void)module;
  if (count != 2) return PyErr_Format(PyExc_TypeError, "answer_signals takes two functions");
  weft_interrupt_fn *interrupted = run_signal_handlers;
  weft_interrupt_swap(&interrupted);
  PyObject *result = PyObject_CallNoArgs(args[0]);
  weft_interrupt_swap(&interrupted);
  if (!raised.type) return result;
  struct python_error interruption = raised;
  raised.type = NULL;
  Py_XDECREF(result);
  PyErr_Clear();
  Py_XDECREF(PyObject_CallNoArgs(args[1]));
  PyErr_Restore(interruption.type, interruption.value, interruption.traceback);
  return NULL;
}

static int add_constants(PyObject *module) { return PyModule_AddIntConstant(module, "TASK_BYTES", sizeof(weft_task)); }

PyMODINIT_FUNC PyInit_native(void) {
  static PyMethodDef functions[] = {{"read_capsule", read_capsule, METH_O},
                                    {"can_borrow", can_borrow, METH_O},
                                    {"borrow", (PyCFunction)(void (*)(void))borrow, METH_FASTCALL},
                                    {"lend", lend, METH_VARARGS},
                                    {"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL},
                                    {"group", group, METH_VARARGS},
                                    {"answer_signals", (PyCFunction)(void (*)(void))answer_signals, METH_FASTCALL},
                                    {NULL}};
  static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)add_constants}, {0}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native", .m_methods = functions, .m_slots = slots};
  return PyModuleDef_Init(&definition);
}
