//! The functions that an expression can call: CEL's own, its extensions that Kubernetes turns on, and Kubernetes'.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use cel::common::types::Type;
use cel::common::value::{CowVal, Val};
use cel::objects::{Opaque, OptionalValue};
use cel::{DeclarationError, Env, ExecutionError, Value, extensions};

use super::{lists, meter, quantity, texts, url};

pub(super) type Declared = Result<(), DeclarationError>;
pub(super) type Outcome = Result<Value, String>;

pub(super) static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    let parts: [fn(&mut Env) -> Declared; 14] = [
        super::authorizer::declare,
        extensions::bindings,
        extensions::encoders,
        extensions::lists,
        extensions::math,
        extensions::network,
        extensions::sets,
        extensions::strings,
        extensions::two_var_comprehensions,
        lists::declare,
        meter::declare,
        quantity::declare,
        texts::declare,
        url::declare,
    ];
    for part in parts {
        part(&mut environment).expect("no two functions have one name and one signature");
    }
    environment.into()
});

/// Declares `name(arguments)`, or with a receiver `receiver.name(arguments)`. The body gets them all in one slice.
macro_rules! function {
    ($env:expr, $name:expr, [$($argument:expr),*], $body:expr) => {{
        let arguments = vec![$($argument),*];
        let id = format!("{}{arguments:?}", $name);
        $env.add_overload($name, &id, arguments, |all| super::library::call($name, all, $body))?
    }};
    ($env:expr, $receiver:expr, $name:expr, [$($argument:expr),*], $body:expr) => {{
        let arguments: Vec<cel::common::types::Type> = vec![$($argument),*];
        let id = format!("{:?}.{}{arguments:?}", $receiver, $name);
        $env.add_member_overload($name, &id, $receiver, arguments, |all| super::library::call($name, all, $body))?
    }};
}
pub(super) use function;

pub(super) fn call<'b, 'v>(
    name: &str,
    arguments: Vec<CowVal<'b, 'v>>,
    body: fn(&[Value]) -> Outcome,
) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let arguments: Vec<Value> = arguments.iter().map(|one| one.as_ref().try_into()).collect::<Result<_, _>>()?;
    let result = body(&arguments).map_err(|why| ExecutionError::function_error(name, why))?;
    Ok(CowVal::Owned(Box::<dyn Val>::try_from(result)?))
}

/// A type of Kubernetes' that expressions pass around whole.
pub(super) trait Named: Opaque + Sized {
    const NAME: &str;

    fn cel_type() -> Type {
        Type::new_opaque_type(Self::NAME)
    }

    fn wrap(self) -> Value {
        Value::Opaque(Arc::new(self))
    }

    fn of(value: &Value) -> Result<&Self, String> {
        let inner = if let Value::Opaque(inner) = value { inner.downcast_ref() } else { None };
        inner.ok_or_else(|| format!("it takes a {}", Self::NAME))
    }
}

macro_rules! named {
    ($type:ty, $name:literal) => {
        impl super::library::Named for $type {
            const NAME: &str = $name;
        }

        impl cel::objects::Opaque for $type {
            fn runtime_type_name(&self) -> &str {
                $name
            }
        }
    };
}
pub(super) use named;

pub(super) fn declare_order<T: Named + Ord>(env: &mut Env) -> Declared {
    fn order<T: Named + Ord>(pair: &[Value]) -> Result<Ordering, String> {
        Ok(T::of(&pair[0])?.cmp(T::of(&pair[1])?))
    }
    function!(env, T::cel_type(), "compareTo", [T::cel_type()], |pair| Ok(Value::Int(order::<T>(pair)? as i64)));
    function!(env, T::cel_type(), "isGreaterThan", [T::cel_type()], |pair| Ok(order::<T>(pair)?.is_gt().into()));
    function!(env, T::cel_type(), "isLessThan", [T::cel_type()], |pair| Ok(order::<T>(pair)?.is_lt().into()));
    Ok(())
}

/// For an argument that the signature says is a string.
pub(super) fn text(value: &Value) -> &str {
    if let Value::String(text) = value { text } else { "" }
}

pub(super) fn optional(value: Option<Value>) -> Value {
    Value::Opaque(Arc::new(value.map_or_else(OptionalValue::none, OptionalValue::of)))
}
