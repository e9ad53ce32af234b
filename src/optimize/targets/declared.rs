//! Targets that rule files declare: finding them by name, and pricing an op by their clauses.

use std::path::Path;
use std::sync::Arc;

use super::limits::means;
use super::site::Site;
use super::{Candidate, Reasons, Target};
use crate::dim::Dim;
use crate::error::{ErrorKind, Result, bail, did_you_mean, ensure, error, join};
use crate::lang::{
    Bindings, Body, Callee, Diagnostics, Entry, Form, Frame, Op, Rules, Syntax, TargetForm,
};
use crate::onnx::schema;
use crate::op::Value;

/// The targets that are not declared in a rule file.
const BUILTIN: [&str; 2] = ["cpu", "onnx"];

/// One `target` form, on top of those that it starts from.
#[derive(Clone)]
pub struct Layer(Arc<Entry>);

impl Rules {
    /// The target called `name`: `cpu`, `onnx`, `onnxruntime`, or one that an added file declares.
    ///
    /// ```
    /// let text = "(target tiny (has add mul) (has exp (cost 10)))";
    /// let target = eggshape::Rules::builtin().with_text("tiny.rules", text)?.target("tiny")?;
    /// # Ok::<(), eggshape::Error>(())
    /// ```
    pub fn target(&self, name: &str) -> Result<Target> {
        let mut errors = Diagnostics::default();
        let target = self.resolve(name, &mut Vec::new(), &mut errors);
        errors.finish(ErrorKind::Rules)?;
        target.ok_or_else(|| error!(Rules, "{}", self.unknown_target(name)))
    }

    /// Chooses a target as `--target` does: by its name, or by the rule file that declares it.
    /// It also gives the rules, with that file added.
    pub fn with_target(self, name_or_file: impl AsRef<Path>) -> Result<(Self, Target)> {
        let path = name_or_file.as_ref();
        let name = path.display().to_string();
        let is_named = self.target_names().any(|own| own == name);
        let is_path = path.is_file() || path.extension().is_some() || path.components().count() > 1;
        if is_named || !is_path {
            let target = self.target(&name)?;
            return Ok((self, target));
        }

        let file = path.canonicalize().ok();
        let is_in_file = |entry: &Entry| {
            let source = Path::new(&entry.at.source.name);
            !entry.builtin && file.is_some() && source.canonicalize().ok() == file
        };
        let is_loaded = self.entries().any(|(entry, _)| is_in_file(entry));
        let rules = if is_loaded {
            self
        } else {
            self.with_files([path])?
        };
        let declared: Vec<Layer> = rules
            .layers()
            .filter(|layer| is_in_file(&layer.0))
            .collect();
        let is_base = |name: &str| {
            let mut bases = declared
                .iter()
                .filter_map(|layer| layer.form().base.as_ref());
            bases.any(|base| base.word() == Some(name))
        };
        let mut names: Vec<&str> = declared.iter().map(Layer::name).collect();
        ensure!(
            !names.is_empty(),
            Rules,
            "{name}: the file has no `(target ...)` form"
        );
        if !names.iter().all(|name| is_base(name)) {
            names.retain(|name| !is_base(name));
            ensure!(
                names.len() == 1,
                Rules,
                "{name}: the file has several targets ({}); add it to the rules, and name one",
                join(&names, ", ")
            );
        }
        let target = rules.target(names[0])?;
        Ok((rules, target))
    }

    fn layers(&self) -> impl DoubleEndedIterator<Item = Layer> {
        let entries = self.library_entries().iter();
        let targets = entries.filter(|entry| matches!(entry.form, Form::Target(_)));
        targets.cloned().map(Layer)
    }

    fn target_names(&self) -> impl Iterator<Item = String> {
        let declared = self.layers().map(|layer| layer.name().to_owned());
        BUILTIN.map(String::from).into_iter().chain(declared)
    }

    fn unknown_target(&self, name: &str) -> String {
        let known = join(self.target_names(), ", ");
        let hint = did_you_mean(name, self.target_names());
        format!("no target is called `{name}` (there are: {known}){hint}")
    }

    /// The target `name`, unless there is none besides those that are `above` it. So a user's
    /// target may start from the built-in one that it hides.
    fn resolve(
        &self,
        name: &str,
        above: &mut Vec<Layer>,
        errors: &mut Diagnostics,
    ) -> Option<Target> {
        let is_free = |layer: &Layer| !above.iter().any(|other| Arc::ptr_eq(&other.0, &layer.0));
        let Some(layer) = self
            .layers()
            .rfind(|layer| layer.name() == name && is_free(layer))
        else {
            return match name {
                "cpu" => Some(Target::cpu()),
                "onnx" => Some(Target::onnx_at(None)),
                _ => None,
            };
        };
        above.push(layer.clone());
        let form = layer.form();
        let base = form
            .base
            .as_ref()
            .map(|base| (base, self.resolve(&base.to_string(), above, errors)));
        errors.within(format!("target `{name}`"));
        self.check_names(form, errors);
        let mut target = match (base, &form.format) {
            (Some((_, Some(base))), _) => base,
            (Some((base, None)), _) => {
                let name = base.to_string();
                let mut message = self.unknown_target(&name);
                if above.iter().any(|layer| layer.name() == name) {
                    message = format!("`{name}` starts from itself");
                }
                errors.report(&base.at, message);
                Target::cpu()
            }
            (None, Some(format)) => {
                if format.word() != Some("onnx") {
                    errors.report(&format.at, "the only format is `onnx`".into());
                }
                Target::onnx_at(None).emptied()
            }
            (None, None) => Target::new(name, |_| Some(1.0)).emptied(),
        };
        target.name = Some(name.into());
        target.rules = Some(self.clone());
        target.settings.extend_from_slice(&form.settings);
        target.uses.extend(form.uses.iter().map(Syntax::to_string));
        target.layers.push(layer);
        Some(target)
    }

    /// Reports the names of standard ops and of rules that mean nothing, which are most likely slips.
    fn check_names(&self, form: &TargetForm, errors: &mut Diagnostics) {
        let offered = form
            .offers
            .iter()
            .map(|offer| (&offer.callee, &offer.written));
        for (callee, written) in offered.chain(form.lacks.iter().map(|(own, at)| (own, at))) {
            if let Callee::Named(name) = callee
                && let Some(op) = schema::standard_name(name)
                && !schema::is_standard(op)
                && !self.defines(name)
            {
                let hint = did_you_mean(name, schema::op_names());
                errors.report(&written.at, format!("ONNX has no op `{op}`{hint}"));
            }
        }
        for name in &form.uses {
            if let Err(error) = self.check_optional(&name.to_string()) {
                errors.report(&name.at, error.to_string());
            }
        }
    }

    /// An error unless `name` stands for some rule that a target can use.
    pub(super) fn check_optional(&self, name: &str) -> Result<()> {
        let entries = self.library_entries().iter();
        let rules = entries.filter(|entry| matches!(&entry.form, Form::Rule(_)));
        let known: Vec<&str> = rules.flat_map(|entry| entry.aliases()).collect();
        ensure!(
            known.contains(&name),
            Rules,
            "no rule or rule file is called `{name}`{}",
            did_you_mean(name, &known)
        );
        Ok(())
    }
}

impl Layer {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn form(&self) -> &TargetForm {
        let Form::Target(form) = &self.0.form else {
            unreachable!("a layer is made of a target")
        };
        form
    }

    /// Whether `rules` hold this form, and so the rules that came with it.
    pub fn is_in(&self, rules: &Rules) -> bool {
        rules.layers().any(|other| Arc::ptr_eq(&other.0, &self.0))
    }

    /// Whether it has the foreign op `name` in some form, given whether what it starts from does.
    pub fn has_name(&self, name: &str, inherited: bool) -> bool {
        let is_named = |callee: &Callee| matches!(callee, Callee::Named(own) if **own == *name);
        let form = self.form();
        let is_offered = form.offers.iter().any(|offer| is_named(&offer.callee));
        is_offered || (inherited && !form.lacks.iter().any(|(callee, _)| is_named(callee)))
    }

    /// Whether each tensor of `site` is within its limits.
    pub fn admits(&self, site: &mut Site, reasons: &mut Reasons) -> bool {
        for limit in &self.form().limits {
            for tensor in site.tensors() {
                let mut frame = Frame::new(site, limit, [tensor.into()]);
                if let Err(refusal) = frame.clauses(limit) {
                    reasons.note(|| refusal.explain(&frame, limit).to_string());
                    return false;
                }
            }
        }
        true
    }

    /// The price of an op that is `inherited` at some price, or not at all. Costs read `usual`.
    pub fn price(
        &self,
        site: &mut Site,
        node: &Candidate,
        inherited: Option<f64>,
        usual: f64,
        reasons: &mut Reasons,
    ) -> Result<Option<f64>> {
        let form = self.form();
        let op = site.op.clone();
        let args = site.args.clone();
        let result = Value::from(site.results[0]);
        let mut is_inherited = inherited.is_some();
        is_inherited &= !form.lacks.iter().any(|(callee, _)| names(callee, &op));
        let mut is_offered = false;
        for offer in form.offers.iter().filter(|offer| names(&offer.callee, &op)) {
            is_inherited = false;
            let Some(bindings) = offer.bind(site, &op, &args, result.clone()) else {
                reasons.note(|| format!("it does not fit `{}`", offer.written));
                continue;
            };
            let mut frame = Frame::with(site, bindings);
            if let Err(refusal) = frame.clauses(&offer.body) {
                reasons.note(|| refusal.explain(&frame, &offer.body).to_string());
                continue;
            }
            if offer.has_cost {
                let bindings = frame.bindings;
                return self
                    .cost(&offer.body, bindings, site, node, usual)
                    .map(Some);
            }
            is_offered = true;
            break;
        }
        if !is_offered && !is_inherited {
            return Ok(None);
        }
        match &form.cost {
            // What has no type has no size to be priced by.
            Some(cost) if node.result().is_some() => {
                let mut bindings = vec![None; cost.variables.len()];
                bindings[TargetForm::RESULT] = Some(result);
                self.cost(cost, bindings, site, node, usual).map(Some)
            }
            _ => Ok(Some(usual)),
        }
    }

    /// The value of a cost at typical sizes.
    fn cost(
        &self,
        body: &Body,
        mut bindings: Bindings,
        site: &Site,
        node: &Candidate,
        usual: f64,
    ) -> Result<f64> {
        let typical = |dim: &Dim| match dim.as_int() {
            Some(_) => dim.clone(),
            None => Dim::from(node.typical_size(dim) as i64),
        };
        for value in bindings.iter_mut().flatten() {
            *value = value.map(&|id| id, &typical);
        }
        let mut site = site.at_sizes(&typical);
        let mut frame = Frame::with(&mut site, bindings);
        let problem = match frame.cost(body, usual, node.flops()) {
            Ok(value) => match value.as_float() {
                Some(cost) => return Ok(cost),
                None => format!("it is {}, not a number", frame.describe(&value)),
            },
            Err(refusal) => refusal.explain(&frame, body).to_string(),
        };
        let Entry { at, name, .. } = &*self.0;
        bail!(
            Target,
            "{at}: target `{name}`: the cost of `{}`: {problem}",
            node.name()
        )
    }
}

/// Whether `callee` is `op`. One with bodies goes by ONNX's name too.
fn names(callee: &Callee, op: &Op) -> bool {
    match (callee, op) {
        (Callee::Named(name), Op::Control(control)) => means(name, control.name()),
        _ => callee.is(op),
    }
}
