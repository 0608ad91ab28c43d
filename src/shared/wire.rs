//! Turning messages into bytes and back.
//!
//! Both ends come from the same build, and so there are no versions.

use std::io::{self, ErrorKind, Read};

pub(crate) trait Wire: Sized {
    fn put(&self, to: &mut Vec<u8>);
    fn take(from: &mut impl Read) -> io::Result<Self>;

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.put(&mut bytes);
        bytes
    }
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Wire for $integer {
            fn put(&self, to: &mut Vec<u8>) {
                to.extend(self.to_le_bytes());
            }

            fn take(from: &mut impl Read) -> io::Result<Self> {
                let mut bytes = [0; size_of::<Self>()];
                from.read_exact(&mut bytes).map(|()| Self::from_le_bytes(bytes))
            }
        }
    )*};
}
integers!(u8, i32, u32, u64, u128, usize);

impl Wire for bool {
    fn put(&self, to: &mut Vec<u8>) {
        to.push((*self).into());
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        Ok(u8::take(from)? != 0)
    }
}

impl Wire for String {
    fn put(&self, to: &mut Vec<u8>) {
        self.len().put(to);
        to.extend(self.bytes());
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        Self::from_utf8(Vec::take(from)?).map_err(|_| ErrorKind::InvalidData.into())
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, to: &mut Vec<u8>) {
        self.len().put(to);
        for item in self {
            item.put(to);
        }
    }

    /// It grows as items arrive, so a wrong count allocates nothing.
    fn take(from: &mut impl Read) -> io::Result<Self> {
        (0..usize::take(from)?).map(|_| T::take(from)).collect()
    }
}

impl<T: Wire> Wire for [T; 3] {
    fn put(&self, to: &mut Vec<u8>) {
        for item in self {
            item.put(to);
        }
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        Ok([T::take(from)?, T::take(from)?, T::take(from)?])
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, to: &mut Vec<u8>) {
        self.is_some().put(to);
        if let Some(value) = self {
            value.put(to);
        }
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        bool::take(from)?.then(|| T::take(from)).transpose()
    }
}

impl<T: Wire> Wire for Box<T> {
    fn put(&self, to: &mut Vec<u8>) {
        (**self).put(to);
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        T::take(from).map(Self::new)
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, to: &mut Vec<u8>) {
        self.0.put(to);
        self.1.put(to);
    }

    fn take(from: &mut impl Read) -> io::Result<Self> {
        Ok((A::take(from)?, B::take(from)?))
    }
}

/// Defines a structure, or an enumeration with a tag for each variant, and implements [`Wire`] for it.
macro_rules! wire {
    ($(#[$meta:meta])* struct $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        pub(crate) struct $name { $($(#[$field_meta])* pub(crate) $field: $type,)* }

        impl Wire for $name {
            fn put(&self, to: &mut Vec<u8>) {
                $(self.$field.put(to);)*
            }

            fn take(from: &mut impl std::io::Read) -> std::io::Result<Self> {
                Ok(Self { $($field: Wire::take(from)?,)* })
            }
        }
    };
    ($(#[$meta:meta])* enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident $({ $($field:ident: $type:ty),* })? = $tag:literal,)*
    }) => {
        $(#[$meta])*
        pub(crate) enum $name { $($(#[$variant_meta])* $variant $({ $($field: $type),* })?,)* }

        impl Wire for $name {
            fn put(&self, to: &mut Vec<u8>) {
                match self {$(
                    Self::$variant $({ $($field),* })? => {
                        to.push($tag);
                        $($($field.put(to);)*)?
                    }
                )*}
            }

            fn take(from: &mut impl std::io::Read) -> std::io::Result<Self> {
                match u8::take(from)? {
                    $($tag => Ok(Self::$variant $({ $($field: Wire::take(from)?),* })?),)*
                    _ => Err(std::io::ErrorKind::InvalidData.into()),
                }
            }
        }
    };
}
pub(crate) use wire;
