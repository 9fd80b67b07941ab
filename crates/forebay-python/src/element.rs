//! Element types, as NumPy and DLPack name them.

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;

use crate::dlpack::DataType;

/// DLPack's code for each of NumPy's kinds that it has, and the widest that means the same in both.
const KINDS: [(u8, u8, usize); 5] = [(0, b'i', 8), (1, b'u', 8), (2, b'f', 8), (5, b'c', 16), (6, b'b', 1)];

pub(crate) struct Element {
    pub(crate) bytes: usize,
    name: Name,
}

enum Name {
    Numpy(Py<PyArrayDescr>),
    /// Such as bfloat16.
    OnlyDlpack(DataType),
}

impl Element {
    pub(crate) fn of(dtype: Bound<'_, PyArrayDescr>) -> PyResult<Self> {
        // NumPy's own variable-length strings say that they have objects too.
        if dtype.has_object() {
            return Err(PyTypeError::new_err(format!(
                "elements of {dtype} refer to other memory, so they cannot be copied"
            )));
        } else if dtype.has_subarray() {
            return Err(PyTypeError::new_err(format!(
                "{dtype} has a shape of its own; add that to the array's"
            )));
        }
        Ok(Self { bytes: dtype.itemsize(), name: Name::Numpy(dtype.unbind()) })
    }

    /// `None` is `float64`, as in NumPy.
    pub(crate) fn named(py: Python<'_>, dtype: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        Self::of(dtype.map_or_else(|| Ok(numpy::dtype::<f64>(py)), |dtype| PyArrayDescr::new(py, dtype))?)
    }

    pub(crate) fn of_dlpack(py: Python<'_>, dtype: DataType) -> PyResult<Self> {
        let bits = usize::from(dtype.bits) * usize::from(dtype.lanes);
        if bits == 0 || !bits.is_multiple_of(8) {
            return Err(PyBufferError::new_err(format!(
                "an element has {bits} bits, which are not whole bytes"
            )));
        }
        let (bytes, is_plain) = (bits / 8, dtype.lanes == 1 && bits.is_power_of_two());
        let kind = KINDS.iter().find(|&&(code, _, widest)| is_plain && code == dtype.code && bytes <= widest);
        // NumPy has no `f1` or `c4`.
        let numpy =
            kind.and_then(|&(_, kind, _)| PyArrayDescr::new(py, format!("{}{bytes}", char::from(kind))).ok());
        Ok(Self { bytes, name: numpy.map_or(Name::OnlyDlpack(dtype), |dtype| Name::Numpy(dtype.unbind())) })
    }

    pub(crate) fn clone_ref(&self, py: Python<'_>) -> Self {
        let name = match &self.name {
            Name::Numpy(dtype) => Name::Numpy(dtype.clone_ref(py)),
            Name::OnlyDlpack(dtype) => Name::OnlyDlpack(*dtype),
        };
        Self { bytes: self.bytes, name }
    }

    pub(crate) fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        match &self.name {
            Name::Numpy(dtype) => Ok(dtype.bind(py).clone()),
            Name::OnlyDlpack(_) => {
                Err(PyTypeError::new_err(format!("NumPy has no type for {}", self.describe(py))))
            }
        }
    }

    /// NumPy's type, or else plain bytes of the same size.
    pub(crate) fn stand_in<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        self.numpy(py).or_else(|_| PyArrayDescr::new(py, format!("V{}", self.bytes)))
    }

    pub(crate) fn dlpack(&self, py: Python<'_>) -> PyResult<DataType> {
        let dtype = match &self.name {
            Name::Numpy(dtype) => dtype.bind(py),
            Name::OnlyDlpack(dtype) => return Ok(*dtype),
        };
        let kind = KINDS.iter().find(|&&(_, kind, widest)| kind == dtype.kind() && self.bytes <= widest);
        let kind = kind.filter(|_| dtype.is_native_byteorder() != Some(false));
        let &(code, ..) =
            kind.ok_or_else(|| PyBufferError::new_err(format!("DLPack has no type for {dtype}")))?;
        Ok(DataType { code, bits: 8 * self.bytes as u8, lanes: 1 })
    }

    pub(crate) fn is(&self, py: Python<'_>, other: &Self) -> bool {
        match (&self.name, &other.name) {
            (Name::Numpy(own), Name::Numpy(other)) => own.bind(py).is_equiv_to(other.bind(py)),
            (Name::OnlyDlpack(own), Name::OnlyDlpack(other)) => own == other,
            _ => false,
        }
    }

    pub(crate) fn describe(&self, py: Python<'_>) -> String {
        match &self.name {
            Name::Numpy(dtype) => dtype.bind(py).to_string(),
            Name::OnlyDlpack(DataType { code: 4, bits: 16, lanes: 1 }) => "bfloat16".to_owned(),
            Name::OnlyDlpack(DataType { code, bits, lanes }) => {
                format!("DLPack's type {code} of {lanes} x {bits} bits")
            }
        }
    }
}
