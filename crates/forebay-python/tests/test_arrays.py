import gc

import forebay
import numpy as np
import pytest

CUBE = np.arange(4 * 5 * 6, dtype=np.float32).reshape(4, 5, 6)
ARRAYS = {
    "plain": CUBE,
    "strided": CUBE[::2, 1:, ::3],
    "reversed": CUBE[::-1, :, ::-2],
    "fortran": np.asfortranarray(CUBE),
    "transposed": CUBE.transpose(2, 0, 1),
    "broadcast": np.broadcast_to(CUBE[0, 0], (3, 6)),
    "empty": np.zeros((3, 0, 2), np.int16),
    "0-d": np.array(2.5),
    "unaligned": np.arange(41, dtype=np.uint8)[1:].view(np.float64)[::2],
    "big-endian": CUBE.astype(">f8").T,
    "structured": np.array([(1, b"abc"), (2, b"de")], dtype=[("n", "i2"), ("s", "S3")]),
    "dates": np.array(["2020-01-01", "NaT"], dtype="M8[s]"),
    "text": np.array(["é", "long"])[::-1],
    "no bytes": np.zeros(3, "V0"),
    "many axes": np.arange(2**17, dtype=np.uint8).reshape((2,) * 17).T,
    "large": np.arange(3_000_000, dtype=np.int64).reshape(1000, 3000).T,
}


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_any_array_comes_back_as_it_went(device, array):
    buffer = device.upload(array)
    back = buffer.numpy()
    assert (buffer.shape, buffer.dtype, buffer.nbytes) == (array.shape, array.dtype, array.nbytes)
    assert (back.shape, back.dtype, back.tobytes()) == (array.shape, array.dtype, array.tobytes())
    assert back.flags.owndata and back.flags.writeable


def test_random_views_are_copied_as_numpy_copies_them(device):
    random = np.random.default_rng(7)

    def view(shape):
        order, steps = random.permutation(len(shape)), random.choice([1, 2, -1, -2], len(shape))
        whole = random.integers(0, 99, [2 * shape[axis] for axis in order], np.int16)
        part = whole.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
        return whole, part[tuple(slice(length) for length in shape)]

    for _ in range(200):
        shape = random.integers(1, 7, random.integers(1, 5))
        (_, source), (whole, destination) = view(shape), view(shape)
        others = whole.sum() - destination.sum()
        forebay.copy(destination, device.upload(source))
        assert (destination == source).all() and whole.sum() - destination.sum() == others


def test_lists_and_scalars_are_arrays_too(device):
    assert device.upload([[1, 2], [3, 4]]).numpy().tolist() == [[1, 2], [3, 4]]
    assert np.asarray(device.upload(np.float32(3)), dtype=np.float64) == 3


def test_new_buffers_have_their_shape_and_type(device):
    device.upload(np.ones(6))
    assert device.zeros((2, 3)).numpy().tolist() == [[0.0] * 3] * 2
    assert (device.empty(5, "i1").shape, device.stream().zeros([], bool).numpy()) == ((5,), False)


def test_overlapping_ends_are_copied_as_if_through_scratch(host):
    array = np.arange(10)
    forebay.copy(forebay.from_dlpack(array[2:]), forebay.from_dlpack(array[:-2]))
    assert array.tolist() == [0, 1, 0, 1, 2, 3, 4, 5, 6, 7]
    buffer = host.upload(array)
    forebay.copy(buffer, buffer)
    assert (buffer.numpy() == array).all()


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        (np.zeros(4), ValueError, r"shape is \(3,\), and the source's is \(4,\)"),
        (np.zeros(3, np.int64), TypeError, "elements are float64, and the source's are int64"),
        (np.array([1, "a", None], object), TypeError, "refer to other memory"),
        (np.ma.masked_array(np.zeros(3), [0, 1, 0]), TypeError, "lose its mask"),
    ],
)
def test_a_refused_copy_names_the_cause_and_changes_nothing(device, source, error, words):
    buffer, other = device.upload(np.ones(3)), device.upload(np.ones(3))
    with pytest.raises(error, match=words):
        forebay.copy(buffer, source)
    with pytest.raises(error, match=words):
        forebay.copy_batch([(other, np.zeros(3)), (buffer, source)])
    assert buffer.numpy().tolist() == other.numpy().tolist() == [1, 1, 1]


def test_bad_destinations_and_shapes_are_refused(device):
    source, frozen = device.zeros(3), np.ones(3)
    frozen.flags.writeable = False
    for call, error, words in [
        (lambda: forebay.copy(frozen, source), ValueError, "read-only"),
        (lambda: forebay.copy([1.0, 2.0, 3.0], source), TypeError, "no array to copy into"),
        (lambda: forebay.copy(np.ndarray(3, float, np.ones(1), strides=[0]), source), ValueError, "overlap"),
        (lambda: device.empty((2, -1)), ValueError, "negative"),
        (lambda: device.empty((2**40, 2**40)), ValueError, "too large"),
        (lambda: device.empty(2**55, "u1"), MemoryError, "out of memory"),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_a_batch_copies_any_pairs(device):
    arrays = [np.arange(length, dtype=np.uint8) for length in range(40)] + [CUBE.T, CUBE[::-1]]
    buffers = [device.empty(array.shape, array.dtype) for array in arrays]
    forebay.copy_batch(zip(buffers, arrays, strict=True))
    back = [np.empty_like(array) for array in arrays]
    forebay.copy_batch(zip(back, buffers, strict=True), stream=device.stream())
    assert all((found == wanted).all() for found, wanted in zip(back, arrays, strict=True))
    with pytest.raises(ValueError, match="overlaps another array"):
        forebay.copy_batch([(buffers[3], arrays[3]), (back[3], buffers[3])])
    forebay.copy_batch([])


def test_pinned_arrays_and_their_views_are_ready_when_a_copy_returns(device):
    before = device.pinned_pool.stats().live_bytes
    pinned = device.pinned((4, 100_000), np.int32)
    pinned[:] = 1
    buffer = device.upload(pinned[1])
    pinned[1] = 2
    forebay.copy_batch([(pinned[2], buffer), (pinned[3], buffer)])
    forebay.copy(pinned[0, ::2], device.upload(pinned[1, :50_000]))
    assert pinned.sum(axis=1).tolist() == [150_000, 200_000, 100_000, 100_000]
    row = pinned[1]
    del pinned
    assert device.pinned_pool.stats().live_bytes - before == 1_600_000 and row[-1] == 2
    del row
    gc.collect()
    assert device.pinned_pool.stats().live_bytes == before and device.pinned(0).shape == (0,)


def test_large_results_recycle_memory_but_never_a_live_arrays(device):
    ones, twos = (device.upload(np.full((5 << 20, 2), value, np.float32)) for value in [1, 2])
    view, second = ones.numpy()[::2], twos.numpy()
    address = second.ctypes.data
    del second
    third = twos.numpy()
    third += 1
    assert third.ctypes.data == address and (view == 1).all() and (third == 3).all()
