//! The errors for which a CRD's rule does not compile, as far as a glance at its schema shows them: an unknown variable
//! or field, a field that is compared with a constant of another type, and a result that is no boolean.

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::{CallExpr, Expr, LiteralValue, operators};
use serde_json::Value;

use super::cel::spellings;
use crate::embedded::object::text;

/// The schema of what has no known type.
static UNKNOWN: Value = Value::Null;
/// What can come before a dot without being a variable.
const NAMESPACES: [&str; 5] = ["format", "google", "kubernetes", "net", "optional"];

/// Each variable with its schema, the innermost last.
type Variables<'a> = Vec<(&'a str, &'a Value)>;

/// `schema` is that of `self`. A resource has `apiVersion`, `kind` and `metadata`, whatever its schema says.
pub(super) fn check(
    rule: &IdedExpr,
    schema: &Value,
    is_resource: bool,
    is_old_optional: bool,
) -> Result<(), String> {
    let checker = Checker { resource: is_resource.then_some(schema) };
    let variables = vec![("self", schema), ("oldSelf", if is_old_optional { &UNKNOWN } else { schema })];
    match text(&checker.schema_of(rule, &variables)?["type"]) {
        "" | "boolean" => Ok(()),
        _ => Err("cel expression must evaluate to a bool".to_owned()),
    }
}

struct Checker<'a> {
    resource: Option<&'a Value>,
}

impl<'a> Checker<'a> {
    fn schema_of(&self, expression: &'a IdedExpr, variables: &Variables<'a>) -> Result<&'a Value, String> {
        let variable =
            |name: &str| variables.iter().rfind(|(known, _)| *known == name).map(|(_, schema)| *schema);
        match &expression.expr {
            Expr::Ident(name) => return Ok(variable(name).unwrap_or(&UNKNOWN)),
            Expr::Select(select) => {
                if let Expr::Ident(name) = &select.operand.expr
                    && variable(name).is_none()
                    && !NAMESPACES.contains(&name.as_str())
                {
                    return Err(format!("undeclared reference to '{name}'"));
                }
                let field = self.field(self.schema_of(&select.operand, variables)?, &select.field)?;
                return Ok(if select.test { &UNKNOWN } else { field });
            }
            Expr::Comprehension(it) => {
                let item = &self.schema_of(&it.iter_range, variables)?["items"];
                self.schema_of(&it.loop_step, &[variables, &[(it.iter_var.as_str(), item)][..]].concat())?;
            }
            Expr::Call(call) => self.call(call, variables)?,
            _ => {}
        }
        Ok(&UNKNOWN)
    }

    fn field(&self, schema: &'a Value, name: &str) -> Result<&'a Value, String> {
        let is_resource = schema["x-kubernetes-embedded-resource"] == true
            || self.resource.is_some_and(|resource| std::ptr::eq(resource, schema));
        let is_standard = is_resource && matches!(name, "apiVersion" | "kind" | "metadata");
        if schema["type"] != "object" || is_standard {
            return Ok(&UNKNOWN);
        }
        let mut properties = schema["properties"].as_object().into_iter().flatten();
        let is_named = |(property, _): &(&String, _)| spellings(property).iter().any(|it| it == name);
        let found =
            schema["properties"].get(name).or_else(|| properties.find(is_named).map(|(_, schema)| schema));
        found.or(schema.get("additionalProperties")).ok_or_else(|| format!("undefined field '{name}'"))
    }

    fn call(&self, call: &'a CallExpr, variables: &Variables<'a>) -> Result<(), String> {
        let mut variables = variables.clone();
        if let Some(target) = &call.target {
            self.schema_of(target, &variables)?;
            // It may be a macro that the crate lacks, whose first arguments declare variables.
            variables.extend(call.args.iter().filter_map(|argument| match &argument.expr {
                Expr::Ident(name) => Some((name.as_str(), &UNKNOWN)),
                _ => None,
            }));
        }
        let schemas =
            call.args.iter().map(|it| self.schema_of(it, &variables)).collect::<Result<Vec<_>, _>>()?;
        let comparisons = [
            operators::EQUALS,
            operators::NOT_EQUALS,
            operators::LESS,
            operators::LESS_EQUALS,
            operators::GREATER,
            operators::GREATER_EQUALS,
        ];
        let ([schema, _], [_, constant]) = (&schemas[..], &call.args[..]) else { return Ok(()) };
        let other = match (text(&schema["type"]), &constant.expr) {
            _ if !comparisons.contains(&call.func_name.as_str()) => return Ok(()),
            _ if schema["x-kubernetes-int-or-string"] == true => return Ok(()),
            ("string" | "boolean" | "array" | "object", Expr::Literal(LiteralValue::Int(_))) => "an int",
            (
                "integer" | "number" | "boolean" | "array" | "object",
                Expr::Literal(LiteralValue::String(_)),
            ) => "a string",
            _ => return Ok(()),
        };
        Err(format!(
            "found no matching overload for '{}' applied to {} and {other}",
            call.func_name, schema["type"]
        ))
    }
}
