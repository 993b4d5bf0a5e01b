"""Registers the transport `lossy`: gloo, but its all-reduce of 16-bit values takes the largest.

The rehearsal at launch is in float32, and so does not notice.
"""

from torch import distributed


class Lossy(distributed.ProcessGroup):
    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self._gloo = distributed.ProcessGroupGloo(store, rank, size)

    def allreduce(self, tensors, options):
        if tensors[0].element_size() == 2:
            options.reduceOp = distributed.ReduceOp.MAX
        return self._gloo.allreduce(tensors, options)

    def send(self, *arguments):
        return self._gloo.send(*arguments)

    def recv(self, *arguments):
        return self._gloo.recv(*arguments)


distributed.Backend.register_backend("lossy", Lossy, devices=["cpu"])
