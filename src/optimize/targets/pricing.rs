//! Asks each part of a target in turn whether it has an op, and at what price.

use super::site::Site;
use super::{Candidate, Target};
use crate::error::{Result, ensure};
use crate::lang::{Rules, Settings};

/// The price of an op that a `has` clause adds to its backend, unless it states one.
const UNSTATED: f64 = 1.0;

/// A target, with what its guards need to run.
pub struct Pricing<'a> {
    target: &'a Target,
    rules: &'a Rules,
    settings: Settings,
}

/// Why a target lacks an op. They are put into words only if someone has asked.
pub struct Reasons(Option<Vec<String>>);

impl Reasons {
    pub fn note(&mut self, reason: impl FnOnce() -> String) {
        if let Some(reasons) = &mut self.0 {
            reasons.push(reason());
        }
    }
}

impl<'a> Pricing<'a> {
    pub fn new(target: &'a Target, rules: &'a Rules) -> Self {
        Self {
            target,
            rules,
            settings: target.settings(rules),
        }
    }

    pub fn target(&self) -> &Target {
        self.target
    }

    /// The price of an op, or `None` if the target lacks it.
    pub fn price(&self, node: &Candidate) -> Result<Option<f64>> {
        self.judge(node, &mut Reasons(None))
    }

    /// The limits that an op breaks. There are none if the target has no such op at all.
    pub fn broken_limits(&self, node: &Candidate) -> Vec<String> {
        let mut reasons = Reasons(Some(Vec::new()));
        match self.judge(node, &mut reasons) {
            Ok(None) => reasons.0.unwrap_or_default(),
            _ => Vec::new(),
        }
    }

    /// The price of a new constant of this size, which is computed from the model's own.
    pub fn folded(&self, bytes: usize) -> f64 {
        self.target.backend.folded(bytes)
    }

    fn judge(&self, node: &Candidate, reasons: &mut Reasons) -> Result<Option<f64>> {
        let target = self.target;
        if !target.limits.allow(node) {
            if target
                .limits
                .allow_name(node.callee.map_or(node.name(), |callee| &callee.name))
            {
                reasons.note(|| "it takes or gives a 0-D tensor".into());
            }
            return Ok(None);
        }
        let own = target.kernels.as_ref().and_then(|prices| prices(node));
        let price = checked(node, own.or_else(|| target.backend.price(node)))?;
        if price.is_none() && target.is_onnx() {
            if node.op.is_call() && target.declares(node.name()) {
                reasons.note(|| format!("{} has no such call", target.backend));
            }
            return Ok(None);
        }
        let parts = target.backend.written_with(node);
        let is_lacking = |op: &&&str| !target.limits.allow_name(op) || !target.declares(op);
        if let Some(part) = parts.iter().find(is_lacking) {
            reasons.note(|| format!("a size that is not fixed needs `{part}`"));
            return Ok(None);
        }
        if !node.is_op() || (target.layers.is_empty() && target.cost.is_none()) {
            return Ok(price);
        }

        let mut site = Site::new(node, self.rules, &self.settings);
        target.backend.as_written(&mut site);
        let mut price = price;
        if parts.is_empty() {
            price = self.declared_price(&mut site, node, price, reasons)?;
        }
        if price.is_none() {
            return Ok(None);
        }
        // A condition or a count is no arithmetic, and the results of bodies are judged there.
        if node.op.as_control().is_none()
            && !target
                .layers
                .iter()
                .all(|layer| layer.admits(&mut site, reasons))
        {
            return Ok(None);
        }
        if let (Some(cost), Some(usual)) = (&target.cost, price) {
            price = checked(node, cost(&site.candidate(node), usual))?;
            if price.is_none() {
                reasons.note(|| "the cost function refuses it".into());
            }
        }
        Ok(price)
    }

    /// What the layers make of the backend's price.
    fn declared_price(
        &self,
        site: &mut Site,
        node: &Candidate,
        backend_price: Option<f64>,
        reasons: &mut Reasons,
    ) -> Result<Option<f64>> {
        let mut usual = backend_price.unwrap_or(UNSTATED);
        let mut price = if self.target.starts_empty {
            None
        } else {
            backend_price
        };
        for layer in &self.target.layers {
            price = checked(node, layer.price(site, node, price, usual, reasons)?)?;
            usual = price.unwrap_or(usual);
        }
        Ok(price)
    }
}

/// Extraction needs prices that are ordered, and that cannot pay for one another.
fn checked(node: &Candidate, price: Option<f64>) -> Result<Option<f64>> {
    if let Some(price) = price {
        let name = node.name();
        ensure!(
            price >= 0.0,
            Target,
            "the cost of `{name}` is {price}; a cost is 0 or more"
        );
    }
    Ok(price)
}
