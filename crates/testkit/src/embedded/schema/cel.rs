//! CEL expressions: compiled once in a process, and evaluated on JSON that has a schema.
//!
//! The `cel` crate is not Go's. What it cannot do, or might get wrong, has no verdict, and so refuses nothing.

use std::cell::Cell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube_cel::KubeCelExt;
use kube_cel::cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use kube_cel::cel::extractors::This;
use kube_cel::cel::objects::OptionalValue;
use kube_cel::cel::parser::Parser;
use kube_cel::cel::{Context, ExecutionError, IdedExpr, Value as Cel, functions};
use serde_json::Value;

use super::memo::Memo;
use super::validate::{identity, is_unordered};
use super::{format, pattern, schema_of};
use crate::embedded::object::text;

static COMPILED: Memo<Compiled> = Memo::new();

/// The turns of all its loops after which a rule has no verdict. A real server refuses it at a similar cost.
const MOST_STEPS: usize = 100_000;
/// The crate lacks `url`, and leaves the macros with two variables as calls of these.
const MISSING_FUNCTIONS: [&str; 8] =
    ["url", "all", "exists", "existsOne", "exists_one", "transformList", "transformMap", "transformMapEntry"];

thread_local! {
    /// Those that the rule which is running has made.
    static STEPS: Cell<usize> = const { Cell::new(0) };
}

static FUNCTIONS: LazyLock<Context<'static>> = LazyLock::new(|| {
    let mut context = Context::default().with_all();
    // The crate's own counts bytes, and compiles a pattern at each call.
    context.add_function("size", |This(value): This<Cel>| match value {
        Cel::String(text) => Ok(text.chars().count() as i64),
        Cel::List(items) => Ok(items.len() as i64),
        Cel::Map(map) => Ok(map.map.len() as i64),
        Cel::Bytes(bytes) => Ok(bytes.len() as i64),
        _ => Err(ExecutionError::NoSuchOverload),
    });
    context.add_function("matches", |This(text): This<Arc<String>>, wanted: Arc<String>| {
        pattern::is_match(&wanted, &text).ok_or(ExecutionError::NoSuchOverload)
    });
    context.add_function("isURL", |text: Arc<String>| format::is_uri(&text));
    context.add_function("lists.range", |count: i64| match usize::try_from(count) {
        Ok(..=MOST_STEPS) => Ok(Cel::from(Vec::from_iter(0..count))),
        _ => Err(ExecutionError::NoSuchOverload),
    });
    // A type stands as its name, which is enough to tell an integer from a string.
    context.add_function("type", |value: Cel| match value {
        Cel::Int(_) => Ok(Cel::from("int")),
        Cel::Float(_) => Ok("double".into()),
        Cel::String(_) => Ok("string".into()),
        Cel::Bool(_) => Ok("bool".into()),
        _ => Err(ExecutionError::NoSuchOverload),
    });
    ["int", "double", "string", "bool"]
        .into_iter()
        .for_each(|name| context.add_variable_from_value(name, name));
    // No rule can name these. `compile` puts them in.
    context.add_function("@equals", |one: Cel, other: Cel| one == other);
    context.add_function("@step", |goes_on: bool| match STEPS.replace(STEPS.get() + 1) {
        ..MOST_STEPS => Ok(goes_on),
        _ => Err(ExecutionError::NoSuchOverload),
    });
    context
});

#[derive(Clone)]
pub(super) enum Compiled {
    Program(Arc<Program>),
    SyntaxError(String),
    /// It may well be right, but the crate cannot read it.
    Unknown,
}

pub(super) struct Program {
    pub(super) expression: IdedExpr,
    pub(super) uses_old_self: bool,
    /// An answer may outweigh an error in Go, and not here: in a macro such as `exists`, or beside a function that the crate lacks.
    may_outweigh_errors: bool,
    /// It has `oldSelf.field`, which the crate gets wrong if `oldSelf` is optional.
    selects_from_old_self: bool,
}

pub(super) enum Answer {
    Value(Cel),
    /// It reads a field that is absent, which fails in Go too.
    NoSuchKey(String),
    Unknown,
}

/// The variables of a rule.
pub(super) struct Scope {
    pub(super) new: Cel,
    pub(super) old: Option<Cel>,
}

pub(super) fn compile(source: &str) -> Compiled {
    COMPILED.get(source, || match catch_unwind(|| Parser::new().enable_optional_syntax(true).parse(source)) {
        Ok(Ok(mut expression)) => {
            let (mut uses_old_self, mut selects_from_old_self) = (false, false);
            let (mut may_outweigh_errors, mut builds_a_struct) = (false, false);
            let is_old_self = |expr: &Expr| matches!(expr, Expr::Ident(name) if name == "oldSelf");
            visit(&mut expression, &mut |expr| {
                uses_old_self |= is_old_self(expr);
                selects_from_old_self |= matches!(expr, Expr::Select(it) if is_old_self(&it.operand.expr));
                may_outweigh_errors |= matches!(expr, Expr::Comprehension(_))
                    || matches!(expr, Expr::Call(it) if MISSING_FUNCTIONS.contains(&it.func_name.as_str()));
                builds_a_struct |= matches!(expr, Expr::Struct(_));
                mend_optionals(expr);
                if let Expr::Comprehension(it) = expr {
                    it.loop_cond.expr = call("@step", None, vec![std::mem::take(&mut it.loop_cond)]);
                }
            });
            let program = Program { expression, uses_old_self, may_outweigh_errors, selects_from_old_self };
            if builds_a_struct { Compiled::Unknown } else { Compiled::Program(Arc::new(program)) }
        }
        // It lacks the names in backticks.
        Ok(Err(errors)) if !source.contains('`') => {
            let error = errors.errors.into_iter().find(|error| error.source.is_none() && error.pos != (0, 0));
            error.map_or(Compiled::Unknown, |error| Compiled::SyntaxError(error.msg))
        }
        _ => Compiled::Unknown,
    })
}

/// Visits each part of an expression, from the inside out.
fn visit(expression: &mut IdedExpr, visitor: &mut impl FnMut(&mut Expr)) {
    let parts: Vec<&mut IdedExpr> = match &mut expression.expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Comprehension(it) => vec![&mut it.iter_range, &mut it.loop_step],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Select(select) => vec![&mut *select.operand],
        Expr::Map(map) => (map.entries.iter_mut())
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(_) => Vec::new(),
            })
            .collect(),
        _ => Vec::new(),
    };
    parts.into_iter().for_each(|part| visit(part, visitor));
    visitor(&mut expression.expr);
}

fn call(name: &str, target: Option<Box<IdedExpr>>, args: Vec<IdedExpr>) -> Expr {
    Expr::Call(CallExpr { func_name: name.to_owned(), target, args })
}

fn is_optional(expr: &Expr) -> bool {
    let Expr::Call(it) = expr else { return false };
    match it.target.as_deref().map(|target| &target.expr) {
        None => it.func_name == operators::OPT_INDEX,
        Some(Expr::Ident(name)) if name == "optional" => true,
        Some(_) => it.func_name == "or",
    }
}

/// The crate gets `a.?b` and `a.?b.c` wrong where a field is absent, but has `a[?"b"][?"c"]` right. And to it no two
/// optionals are equal.
fn mend_optionals(expr: &mut Expr) {
    let part = |expr| IdedExpr { id: 0, expr };
    match expr {
        Expr::Call(it)
            if [operators::EQUALS, operators::NOT_EQUALS].contains(&it.func_name.as_str())
                && it.args.iter().any(|side| is_optional(&side.expr)) =>
        {
            let equals = call("@equals", None, std::mem::take(&mut it.args));
            let is_negated = it.func_name == operators::NOT_EQUALS;
            *expr = if is_negated { call(operators::LOGICAL_NOT, None, vec![part(equals)]) } else { equals };
        }
        Expr::Call(it) if it.func_name == operators::OPT_SELECT => {
            it.func_name = operators::OPT_INDEX.to_owned()
        }
        Expr::Call(it) if it.func_name == operators::INDEX && is_optional(&it.args[0].expr) => {
            it.func_name = operators::OPT_INDEX.to_owned();
        }
        Expr::Select(select) if is_optional(&select.operand.expr) => {
            let name = part(Expr::Literal(LiteralValue::String(select.field.clone().into())));
            let field = call(operators::OPT_INDEX, None, vec![std::mem::take(&mut *select.operand), name]);
            *expr =
                if select.test { call("hasValue", Some(Box::new(part(field))), Vec::new()) } else { field };
        }
        _ => {}
    }
}

impl Program {
    pub(super) fn run(&self, scope: &Scope, is_old_optional: bool) -> Answer {
        if is_old_optional && self.selects_from_old_self {
            return Answer::Unknown;
        }
        STEPS.set(0);
        let evaluate = || {
            let mut context = FUNCTIONS.new_inner_scope();
            context.add_variable_from_value("self", scope.new.clone());
            match scope.old.clone().filter(|_| self.uses_old_self) {
                old if is_old_optional => {
                    let old = old.map_or_else(OptionalValue::none, OptionalValue::of);
                    context.add_variable_from_value("oldSelf", Cel::Opaque(Arc::new(old)));
                }
                Some(old) => context.add_variable_from_value("oldSelf", old),
                None => {}
            }
            context.resolve(&self.expression)
        };
        match catch_unwind(AssertUnwindSafe(evaluate)) {
            Ok(Ok(value)) => Answer::Value(value),
            Ok(Err(ExecutionError::NoSuchKey(key))) if !self.may_outweigh_errors => {
                Answer::NoSuchKey(key.to_string())
            }
            _ => Answer::Unknown,
        }
    }
}

/// A value with the types that its schema gives it. With `sorted`, sets and keyed lists are put in one order.
pub(super) fn to_cel(schema: &Value, value: &Value, sorted: bool) -> Option<Cel> {
    Some(match value {
        Value::Null => Cel::Null,
        Value::Bool(set) => Cel::Bool(*set),
        Value::Number(number) => match (text(&schema["type"]), number.as_i64()) {
            ("integer", None) => Cel::Int(number.as_f64()? as i64),
            ("number", _) | (_, None) => Cel::Float(number.as_f64()?),
            (_, Some(integer)) => Cel::Int(integer),
        },
        Value::String(string) => match text(&schema["format"]) {
            "date-time" => functions::timestamp(Arc::new(string.clone())).ok()?,
            "date" => functions::timestamp(Arc::new(format!("{string}T00:00:00Z"))).ok()?,
            // Only a schema's durations have days and weeks.
            "duration" if string.contains(['d', 'w', ' ']) => return None,
            "duration" => functions::duration(Arc::new(string.clone())).ok()?,
            "byte" => STANDARD.decode(string).ok()?.into(),
            _ => string.as_str().into(),
        },
        Value::Array(items) => {
            let mut items: Vec<&Value> = items.iter().collect();
            if sorted && is_unordered(schema) {
                items.sort_by_cached_key(|item| identity(schema, item));
            }
            items
                .into_iter()
                .map(|item| to_cel(&schema["items"], item, sorted))
                .collect::<Option<Vec<_>>>()?
                .into()
        }
        Value::Object(fields) => {
            let mut map = HashMap::new();
            for (name, field) in fields {
                let converted = to_cel(schema_of(schema, name).unwrap_or(&Value::Null), field, sorted)?;
                if schema["properties"].get(name).is_none() {
                    map.insert(name.clone(), converted);
                } else if !field.is_null() {
                    map.extend(spellings(name).into_iter().map(|spelling| (spelling, converted.clone())));
                }
            }
            map.into()
        }
    })
}

/// How a rule may name a property.
pub(super) fn spellings(property: &str) -> Vec<String> {
    const RESERVED: &str = "true false null in as break const continue else for function if import let loop package namespace return var void while";
    if RESERVED.split(' ').any(|word| word == property) {
        return vec![property.to_owned(), format!("__{property}__")];
    }
    let escapes = [("__", "__underscores__"), (".", "__dot__"), ("-", "__dash__"), ("/", "__slash__")];
    vec![escapes.iter().fold(property.to_owned(), |name, (plain, escaped)| name.replace(plain, escaped))]
}

#[test]
fn a_rule_that_would_run_for_hours_or_fill_the_memory_has_no_verdict() {
    let answer = |rule: &str| {
        let Compiled::Program(program) = compile(rule) else { panic!("{rule} does not compile") };
        program.run(&Scope { new: Vec::from_iter(0..400_i64).into(), old: None }, false)
    };
    assert!(matches!(answer("self.all(a, a in self)"), Answer::Value(Cel::Bool(true))));
    assert!(matches!(answer("self.all(a, self.all(b, self.all(c, self.all(d, d >= 0))))"), Answer::Unknown));
    assert!(matches!(answer("size(lists.range(10000000000)) > 0"), Answer::Unknown));
}
