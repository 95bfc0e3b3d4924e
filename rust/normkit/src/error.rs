use std::ffi::CStr;
use std::fmt;

use normkit_sys as sys;

/// What every call that can fail returns.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A tensor has the wrong element type.
    InvalidType,
    /// A wrong value, shape or layout.
    InvalidValue,
    /// Memory ran out.
    OutOfMemory,
    /// Anything else.
    Other,
}

/// A failed call. Its message names the operator and the argument.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// Why the call failed.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn invalid_value(message: String) -> Self {
        Self { kind: ErrorKind::InvalidValue, message }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Must come straight after the call, on its thread, where the library keeps the message.
pub(crate) fn check(status: sys::normkit_status) -> Result {
    let kind = match status {
        sys::NORMKIT_OK => return Ok(()),
        sys::NORMKIT_INVALID_TYPE => ErrorKind::InvalidType,
        sys::NORMKIT_INVALID_VALUE => ErrorKind::InvalidValue,
        sys::NORMKIT_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        _ => ErrorKind::Other,
    };
    // SAFETY: it is a string that lasts until this thread's next failure.
    let message = unsafe { CStr::from_ptr(sys::normkit_last_error()) };
    Err(Error { kind, message: message.to_string_lossy().into() })
}
