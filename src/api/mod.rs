//! Types and their rules: objects, selectors, quantities, schemas, defaults, validation, patches. No I/O.

mod cel;

pub mod codec;

pub mod condition;

pub mod defaults;

pub mod enrolment;

pub mod error;

pub mod extension;

pub mod json;

pub mod json_path;

pub mod karmada;

pub mod key;

pub mod object;

pub mod openapi;

pub mod patch;

pub mod quantity;

pub mod resource;

pub mod schema;

pub mod secret;

pub mod selector;

pub mod time;

pub mod traffic;

pub mod validation;

pub mod well_known;

pub mod convert;

pub mod digest;

mod stack;

pub mod table;

pub mod user;
