"""Registrations, by which a rank lets its peers read an allocation in place."""

import ctypes

from weft._native.arrays import Array, Reader, element_bytes
from weft._native.resources import Closable, CommResource, Resource
from weft._runtime.comm import Comm
from weft._runtime.window import owner_of


class _RegistrationResource(Resource):
    def __init__(self, comm: CommResource, pointer: int, memory: object) -> None:
        library = self.library = comm.library
        super().__init__(pointer, lambda: library("weft_registration_destroy", pointer), memory)


class Registration(Closable[_RegistrationResource]):
    """Lets collectives read the allocation of an array in place. It keeps the array alive until it is closed."""

    def __init__(self, comm: Comm, array: Array) -> None:
        """Local, and waits for no peer. Calls are staged until it is in effect, and if it cannot be."""
        held = comm._held()
        address, count, form, *_ = Reader(held.library, held.device).read(array, "the array", False)
        size = count * element_bytes(form)
        pointer = held.library.output(ctypes.c_void_p, "weft_registration_create", held.pointer, address, size)
        self._resource = _RegistrationResource(held, pointer, owner_of(array))
        held.dependants.add(self)

    def in_effect(self) -> bool:
        """Whether every peer has mapped the memory. Raises the reason if that will not happen."""
        held = self._held()
        return bool(held.library.output(ctypes.c_bool, "weft_registration_status", held.pointer))
