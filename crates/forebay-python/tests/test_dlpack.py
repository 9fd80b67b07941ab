import sys

import forebay
import numpy as np
import pytest


class Unversioned:
    """A producer from before DLPack had versions."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_numpy_and_forebay_agree_on_every_type(host, dtype, shape):
    array = np.arange(int(np.prod(shape))).astype(dtype).reshape(shape)
    for producer in [host.upload(array), Unversioned(host.upload(array))]:
        np.testing.assert_array_equal(np.from_dlpack(producer), array, strict=True)
    for producer in [array, Unversioned(array)]:
        np.testing.assert_array_equal(forebay.from_dlpack(producer).numpy(), array, strict=True)


def test_both_sides_see_each_others_writes(host):
    buffer = host.zeros(1_000_000)
    lent = np.from_dlpack(buffer)
    forebay.copy(buffer, host.upload(np.ones(1_000_000)))
    assert lent[-1] == 1
    lent[0] = 5
    assert buffer.numpy()[0] == 5

    whole = np.zeros((4, 6))
    part = whole[::-1, ::2]
    borrowed = forebay.from_dlpack(part)
    forebay.copy(borrowed, np.arange(12.0).reshape(4, 3))
    assert whole[0].tolist() == [9, 0, 10, 0, 11, 0]
    assert np.from_dlpack(borrowed).strides == part.strides


def test_memory_lives_as_long_as_its_last_user_and_no_longer(host):
    pool = forebay.Pool(host)
    lent, untaken = (
        np.from_dlpack(host.upload(np.arange(9), pool=pool)),
        host.zeros(1, pool=pool).__dlpack__(),
    )
    host.upload(np.zeros(9, int), pool=pool)
    assert (lent.sum(), pool.stats().live_bytes) == (36, 80)
    del lent, untaken
    assert pool.stats().live_bytes == 0

    array = np.arange(3)
    references = sys.getrefcount(array)
    borrowed = forebay.from_dlpack(array)
    assert sys.getrefcount(array) == references + 1
    del borrowed
    assert sys.getrefcount(array) == references


def test_read_only_memory_stays_so():
    array = np.arange(3)
    array.flags.writeable = False
    borrowed = forebay.from_dlpack(array)
    assert not np.from_dlpack(borrowed).flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        forebay.copy(borrowed, np.zeros(3, int))
    with pytest.raises(BufferError, match="read-only"):
        borrowed.__dlpack__()


def test_a_consumer_can_ask_for_a_copy_on_the_host(device):
    buffer = device.upload(np.arange(3))
    copy = np.from_dlpack(buffer, device="cpu", copy=True)
    copy[0] = 9
    assert (copy.tolist(), buffer.numpy().tolist()) == ([9, 1, 2], [0, 1, 2])


def test_what_dlpack_cannot_carry_is_refused(host):
    for call, error, words in [
        (lambda: host.zeros(2, ">f4").__dlpack__(), BufferError, "no type for >f4"),
        (lambda: host.zeros(2, "M8[s]").__dlpack__(), BufferError, "no type"),
        (lambda: host.zeros(2).__dlpack__(stream=1), ValueError, "no stream 1"),
        (lambda: host.zeros(2).__dlpack__(dl_device=(2, 0)), BufferError, "not on that device"),
        (lambda: forebay.from_dlpack([1]), TypeError, "neither DLPack"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert not hasattr(host.zeros(2), "__cuda_array_interface__")
