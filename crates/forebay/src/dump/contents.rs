use std::any::TypeId;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io;
use std::ops::Range;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use safetensors::{Dtype, SafeTensorError, SafeTensors};

use crate::{AsView, Error, Pod, Result, Stream, files};

const VERSION_KEY: &str = "forebay.format";
const VERSION: &str = "1";
const RESERVED_NAME: &str = "__metadata__";
const _: () = assert!(cfg!(target_endian = "little"), "safetensors are little-endian");

/// An element type as a file names it. Anything but a plain number is a row of bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Element {
    number: Option<Dtype>,
    bytes: usize,
}

impl Element {
    pub(crate) fn of<T: Pod>() -> Self {
        macro_rules! numbers {
            ($($rust:ty: $file:ident),*) => { [$((TypeId::of::<$rust>(), Dtype::$file)),*] };
        }
        const { assert!(size_of::<T>() > 0, "elements must have a size") };
        let numbers = numbers!(u8: U8, i8: I8, u16: U16, i16: I16, u32: U32, i32: I32, u64: U64, i64: I64, f32: F32, f64: F64);
        Self {
            number: numbers.iter().find(|(id, _)| *id == TypeId::of::<T>()).map(|number| number.1),
            bytes: size_of::<T>(),
        }
    }
}

#[derive(Clone)]
struct Tensor {
    dtype: Dtype,
    shape: Vec<usize>,
    /// The tensors of an opened file share its bytes.
    storage: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
}

impl Tensor {
    fn bytes(&self) -> &[u8] {
        &(*self.storage).as_ref()[self.range.clone()]
    }
}

impl safetensors::View for &Tensor {
    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        self.bytes().into()
    }

    fn data_len(&self) -> usize {
        self.range.len()
    }
}

/// Named arrays and settings in the host's memory: all that it takes to run a batch again.
///
/// ```
/// # let (stream, folder) = (forebay::Device::best()?.stream()?, tempfile::tempdir().unwrap());
/// let mut dump = forebay::Dump::new();
/// dump.add(&stream, "charges", &stream.upload(&[1.5f32, 2.5])?)?;
/// dump.set("threshold", 7)?;
/// let path = forebay::Dumps::new(folder.path()).write("batch", &dump)?;
///
/// let dump = forebay::Dump::open(path)?;
/// assert_eq!((dump.get::<f32>("charges")?, dump.setting::<u32>("threshold")?), (vec![1.5, 2.5], 7));
/// # Ok::<(), forebay::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Dump {
    tensors: BTreeMap<String, Tensor>,
    settings: BTreeMap<String, String>,
}

impl Dump {
    /// An empty dump.
    pub fn new() -> Self {
        Self::default()
    }

    /// Waits for the elements of `source`, and adds a copy of them under a new name.
    pub fn add(&mut self, stream: &Stream, name: &str, source: &impl AsView) -> Result<()> {
        fn element_of<V: AsView>(_: &V) -> Element {
            Element::of::<V::Element>()
        }
        self.add_bytes(name, element_of(source), stream.download(&source.view().cast::<u8>()?)?)
    }

    /// Adds a copy of `elements` under a new name.
    pub fn add_slice<T: Pod>(&mut self, name: &str, elements: &[T]) -> Result<()> {
        self.add_bytes(name, Element::of::<T>(), bytemuck::cast_slice::<T, u8>(elements).to_vec())
    }

    pub(crate) fn add_bytes(
        &mut self,
        name: &str,
        element: Element,
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<()> {
        if name == RESERVED_NAME || self.tensors.contains_key(name) {
            return Err(Error::invalid("add to a dump", format!("the name {name:?} is taken")));
        }
        let (range, len) = (0..bytes.as_ref().len(), bytes.as_ref().len() / element.bytes);
        let (dtype, shape) =
            element.number.map_or((Dtype::U8, vec![len, element.bytes]), |dtype| (dtype, vec![len]));
        self.tensors.insert(name.to_owned(), Tensor { dtype, shape, storage: Arc::new(bytes), range });
        Ok(())
    }

    /// Sets a setting, as text.
    pub fn set(&mut self, key: &str, value: impl Display) -> Result<()> {
        if key == VERSION_KEY {
            return Err(Error::invalid("add to a dump", format!("the setting {key:?} is the file's own")));
        }
        self.settings.insert(key.to_owned(), value.to_string());
        Ok(())
    }

    /// The names of its arrays, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// Its settings, in the order of their keys.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The elements of an array, which must have been added with this type.
    pub fn get<T: Pod>(&self, name: &str) -> Result<Vec<T>> {
        let (Some(tensor), element) = (self.tensors.get(name), Element::of::<T>()) else {
            return Err(Error::invalid(
                READ,
                format!("it has no array {name:?}, only {:?}", self.tensors.keys()),
            ));
        };
        let is_rows =
            tensor.dtype == Dtype::U8 && matches!(tensor.shape[..], [_, row] if row == element.bytes);
        if !element.number.map_or(is_rows, |dtype| dtype == tensor.dtype) {
            let (Tensor { dtype, shape, .. }, wanted) = (tensor, std::any::type_name::<T>());
            return Err(Error::invalid(
                READ,
                format!("{name:?} is {dtype} of shape {shape:?}, not {wanted}"),
            ));
        }
        let mut elements = vec![T::zeroed(); tensor.range.len() / element.bytes];
        bytemuck::cast_slice_mut(&mut elements).copy_from_slice(tensor.bytes());
        Ok(elements)
    }

    /// A setting, parsed.
    pub fn setting<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T> {
        let missing =
            || Error::invalid(READ, format!("it has no setting {key:?}, only {:?}", self.settings.keys()));
        let text = self.settings.get(key).ok_or_else(missing)?;
        text.parse()
            .map_err(|error| Error::invalid(READ, format!("the setting {key:?} is {text:?}: {error}")))
    }

    /// Reads a dump, or any other safetensors file that fits in the host's memory.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let refuse = |problem: String| Error::file("open the dump", path, problem);
        let file = files::read(path, forebay_hal::cpu::system_memory().total)
            .map_err(|error| refuse(error.to_string()))?;
        let (header_bytes, header) = SafeTensors::read_metadata(&file).map_err(|error| match error {
            SafeTensorError::HeaderTooSmall
            | SafeTensorError::InvalidHeaderLength
            | SafeTensorError::MetadataIncompleteBuffer => refuse(format!(
                "it is cut off or has been added to: its header does not describe {} bytes",
                file.len()
            )),
            other => refuse(format!("it is not a safetensors file: {other}")),
        })?;
        let mut settings: BTreeMap<_, _> = header.metadata().clone().into_iter().flatten().collect();
        if let Some(version) = settings.remove(VERSION_KEY).filter(|version| version != VERSION) {
            return Err(refuse(format!("its format is {version:?}, and this Forebay reads {VERSION}")));
        }
        let (storage, data) = (Arc::new(file), size_of::<u64>() + header_bytes);
        let tensors = header.tensors().into_iter().map(|(name, info)| {
            let range = data + info.data_offsets.0..data + info.data_offsets.1;
            (
                name,
                Tensor {
                    dtype: info.dtype,
                    shape: info.shape.clone(),
                    storage: Arc::clone(&storage) as _,
                    range,
                },
            )
        });
        Ok(Self { tensors: tensors.collect(), settings })
    }

    pub(super) fn data_bytes(&self) -> u64 {
        self.tensors.values().map(|tensor| tensor.range.len() as u64).sum()
    }

    pub(super) fn write(&self, path: &Path) -> io::Result<()> {
        let settings =
            self.settings.clone().into_iter().chain([(VERSION_KEY.to_owned(), VERSION.to_owned())]);
        safetensors::serialize_to_file(&self.tensors, Some(settings.collect()), path)
            .map_err(io::Error::other)
    }
}

const READ: &str = "read a dump";

impl fmt::Debug for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dump({:?}, {:?})", self.tensors.keys(), self.settings)
    }
}
