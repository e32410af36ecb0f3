//! What each operator does to a probe's rows.

use std::array;

use hotfuse_ops::{Arg, Operator, scalar};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator;
use itertools::Itertools;

use super::{Exploration, Formula, Row, RowShape, Side, WIDTH, length, log_sum_exp, mean, sum};
use crate::patterns::activation::gelu_of;
use crate::patterns::optional::optional_operand;

impl Exploration<'_> {
    /// Evaluates `id` from the steps so far. `None` if `id` is not understood.
    pub(super) fn evaluate(&mut self, id: ValueId) -> Option<Formula> {
        let model = self.model;
        let mut step = match *model.op(id) {
            Op::Cast(input, _) => self.reached(input)?,
            Op::Negate(input) => self.reached(input)?.map(|x| -x),
            Op::Binary(operator, left, right) => {
                operator.apply(1.0, 1.0)?;
                let may_be_eps = matches!(operator, BinaryOperator::Add | BinaryOperator::Sub);
                self.combine(left, right, may_be_eps, |a, b| {
                    operator.apply(a, b).unwrap_or(f64::NAN)
                })?
            }
            // Both arms are casts of one value, chosen by its dtype.
            Op::Select {
                then, otherwise, ..
            } if model.uncast(then) == model.uncast(otherwise) => {
                self.join(self.reached(then)?, self.reached(otherwise)?, |then, _| {
                    then
                })?
            }
            Op::Select {
                test,
                then,
                otherwise,
            } => self
                .optional(test, then, otherwise)
                .or_else(|| self.either(then, otherwise))?,
            Op::Index(base, ref indices) => self.index(base, indices)?,
            Op::Attribute(base, ref name) if name == "values" => self.pair_item(base, 0)?,
            Op::Torch(operator, ref arguments) if self.probe.allows(operator) => {
                self.function(id, operator, arguments[0]?)?
            }
            _ => return None,
        };
        step.root = id;
        step.chain.push(id);
        Some(step)
    }

    /// Evaluates a step such as `if weight is not None: y = y * weight`.
    fn optional(&self, test: ValueId, then: ValueId, otherwise: ValueId) -> Option<Formula> {
        let parameter = optional_operand(self.model, test, then, otherwise)?;
        let mut step = self
            .reached(then)
            .filter(|_| self.reached(otherwise).is_some())?;
        step.sides
            .iter_mut()
            .find(|side| side.id == parameter)?
            .is_optional = true;
        Some(step)
    }

    /// Evaluates a choice whose arms spell one formula in two ways, such as for two devices.
    fn either(&self, then: ValueId, otherwise: ValueId) -> Option<Formula> {
        let then = self.reached(then)?;
        let otherwise = self.reached(otherwise)?;
        // An arm that does nothing equals a clamp on the sample numbers, but on no others.
        let calls = |step: &Formula| {
            let operators = step
                .chain
                .iter()
                .filter_map(|&id| self.model.called_operator(id));
            operators.collect_vec()
        };
        let are_alike = then.rows == otherwise.rows
            && then.layout == otherwise.layout
            && then.sides == otherwise.sides
            && calls(&then) == calls(&otherwise);
        self.join(then, otherwise, |then, _| then)
            .filter(|_| are_alike)
    }

    /// The step for `id`, unless `id` is a pair of results, which only [`Self::pair_item`] can
    /// take.
    fn reached(&self, id: ValueId) -> Option<Formula> {
        let is_pair = self
            .model
            .input_of(id, [Operator::VarMean, Operator::StdMean, Operator::Max])
            .is_some()
            && self.model.argument(id, Arg::Dim).is_some();
        self.steps.get(&id).filter(|_| !is_pair).cloned()
    }

    fn combine(
        &mut self,
        left: ValueId,
        right: ValueId,
        may_be_eps: bool,
        operation: impl Fn(f64, f64) -> f64,
    ) -> Option<Formula> {
        let (left, right) = match (self.reached(left), self.reached(right)) {
            (Some(left), Some(right)) => (left, right),
            (Some(left), None) => (left.clone(), self.partner(right, &left, may_be_eps)?),
            (None, Some(right)) => (self.partner(left, &right, may_be_eps)?, right),
            (None, None) => return None,
        };
        self.join(left, right, operation)
    }

    /// Chooses sample numbers for the operand `id`, which is not a function of `x`. `other` is the
    /// other operand of the same operator.
    fn partner(&mut self, id: ValueId, other: &Formula, may_be_eps: bool) -> Option<Formula> {
        let number = self.number(id);
        // A real eps is so small that a formula with a misplaced eps would still match. The probe
        // therefore uses a larger number as the eps.
        let is_eps =
            may_be_eps && number.is_some_and(|(number, _)| number != 0.0 && number.abs() < 0.5);
        let is_scalar = is_eps || may_be_eps && other.layout != RowShape::Full;
        let filled = |row: Row, layout, axis, sides| Formula {
            root: id,
            x: other.x,
            chain: Vec::new(),
            axis,
            layout,
            sides,
            rows: vec![row; other.rows.len()],
        };
        if let Some((number, axis)) = number.filter(|_| !is_eps) {
            return Some(filled([number; WIDTH], RowShape::Number, axis, Vec::new()));
        }
        let known = self
            .sides
            .iter()
            .find(|side| self.model.flow.same(side.id, id))
            .copied();
        let side = known.unwrap_or_else(|| {
            let seed = self.sides.len() as f64;
            let row = array::from_fn(|at| {
                if is_scalar {
                    0.37 + 0.11 * seed
                } else {
                    1.3 + (seed * 2.9 + at as f64 * 1.7).sin()
                }
            });
            let side = Side {
                id,
                row,
                is_scalar,
                is_optional: false,
            };
            self.sides.push(side);
            side
        });
        Some(filled(
            side.row,
            if side.is_scalar {
                RowShape::Number
            } else {
                RowShape::Full
            },
            None,
            vec![side],
        ))
    }

    /// The value of a constant, or of arithmetic on the size of one of `x`'s axes. In the second
    /// case, the axis is returned too.
    fn number(&self, id: ValueId) -> Option<(f64, Option<ValueId>)> {
        let model = self.model;
        if let Some(constant) = model.constant(id) {
            return Some((constant, None));
        }
        if model
            .subject_of(model.uncast(id), Operator::OnesLike)
            .is_some_and(|tensor| self.steps.contains_key(&tensor))
        {
            return Some((1.0, None));
        }
        if let Some((tensor, axis)) = model.size_query(id) {
            let is_like_x = model.flow.same(model.uncast(tensor), model.uncast(self.x))
                || self
                    .steps
                    .get(&tensor)
                    .is_some_and(|step| step.layout == RowShape::Full);
            return is_like_x.then_some((WIDTH as f64, Some(axis)));
        }
        match *model.op(id) {
            Op::Binary(operator, left, right)
                if model.kinds.of(id).is_number()
                    && model
                        .flow
                        .number(left)
                        .or(model.flow.number(right))
                        .is_some() =>
            {
                let left = self.number(left)?;
                let right = self.number(right)?;
                Some((operator.apply(left.0, right.0)?, left.1.or(right.1)))
            }
            _ if model.flow.callee_path(id) == Some("math.sqrt") => self
                .number(model.flow.passed(id, "", Some(0))?)
                .map(|(size, axis)| (size.sqrt(), axis)),
            _ => None,
        }
    }

    fn join(
        &self,
        left: Formula,
        right: Formula,
        operation: impl Fn(f64, f64) -> f64,
    ) -> Option<Formula> {
        let narrow = left.layout.min(right.layout);
        let wide = left.layout.max(right.layout);
        if wide == RowShape::Dropped && !matches!(narrow, RowShape::Number | RowShape::Dropped) {
            return None;
        }
        let rows = left
            .rows
            .iter()
            .zip(&right.rows)
            .map(|(a, b)| array::from_fn(|at| operation(a[at], b[at])))
            .collect();
        let step = Formula {
            rows,
            layout: wide,
            chain: left
                .chain
                .iter()
                .merge(&right.chain)
                .dedup()
                .copied()
                .collect(),
            sides: left
                .sides
                .iter()
                .chain(&right.sides)
                .unique_by(|side| side.id)
                .copied()
                .collect(),
            ..left
        };
        match right.axis {
            Some(axis) => self.along(step, axis),
            None => Some(step),
        }
    }

    /// Notes that `step` reduces along `axis`. `None` if it has reduced along another axis before.
    fn along(&self, step: Formula, axis: ValueId) -> Option<Formula> {
        let model = self.model;
        let is_same = |known| {
            model.is_same_axis(known, axis)
                || model
                    .axis_of(self.x, known)
                    .is_some_and(|known| model.axis_of(self.x, axis) == Some(known))
        };
        let is_single = model.items(axis).is_none_or(|axes| axes.len() == 1)
            && !matches!(model.op(axis), Op::None | Op::Bool(_));
        let known = step.axis;
        (is_single && known.is_none_or(is_same)).then_some(Formula {
            axis: known.or(Some(axis)),
            ..step
        })
    }

    fn index(&self, base: ValueId, indices: &[ValueId]) -> Option<Formula> {
        let model = self.model;
        if let [position] = indices {
            return self.pair_item(base, model.flow.number(*position)? as usize);
        }
        let step = self
            .reached(base)
            .filter(|step| step.layout == RowShape::Dropped)?;
        let restores_last = indices
            .iter()
            .map(|&index| model.op(index))
            .eq(&[Op::Ellipsis, Op::None])
            && model.is_last_axis(self.x, step.axis?);
        restores_last.then_some(step.with_layout(RowShape::Kept))
    }

    /// Evaluates one item of the result of `max`, `var_mean` or `std_mean`.
    fn pair_item(&self, pair: ValueId, position: usize) -> Option<Formula> {
        let step = self
            .steps
            .get(&pair)
            .filter(|_| self.reached(pair).is_none())?
            .clone();
        match (
            position,
            self.model
                .input_of(pair, [Operator::VarMean, Operator::StdMean]),
        ) {
            (0, _) => Some(step),
            (1, Some(input)) => Some(Formula {
                rows: self.reached(input)?.map_rows(|row| [mean(row); WIDTH]).rows,
                ..step
            }),
            _ => None,
        }
    }

    fn function(&mut self, id: ValueId, operator: Operator, input: ValueId) -> Option<Formula> {
        let model = self.model;
        let setting = |parameter, default| {
            model
                .argument(id, parameter)
                .map_or(Some(default), |value| model.constant(value))
        };
        let bound = |parameter| {
            model
                .argument(id, parameter)
                .filter(|&bound| *model.op(bound) != Op::None)
        };
        match (
            operator,
            bound(Arg::Min).or(bound(Arg::Other)),
            bound(Arg::Max),
        ) {
            (Operator::Clamp | Operator::ClampMin | Operator::Maximum, Some(low), None) => {
                return self.combine(input, low, true, f64::max);
            }
            (Operator::Clamp | Operator::ClampMax, None, Some(high))
            | (Operator::Minimum, Some(high), None) => {
                return self.combine(input, high, false, f64::min);
            }
            _ => {}
        }
        let step = self.reached(input)?;
        let clamped = |low: f64, high: f64| Some(step.clone().map(|x| x.max(low).min(high)));
        let elementwise: fn(f64) -> f64 = match operator {
            Operator::Clamp => {
                return clamped(
                    model.constant(bound(Arg::Min)?)?,
                    model.constant(bound(Arg::Max)?)?,
                );
            }
            Operator::Hardtanh => {
                return clamped(setting(Arg::MinVal, -1.0)?, setting(Arg::MaxVal, 1.0)?);
            }

            Operator::Softplus
                if setting(Arg::Beta, 1.0)? == 1.0 && setting(Arg::Threshold, 20.0)? == 20.0 =>
            {
                scalar::softplus
            }
            Operator::Gelu => return gelu_of(model, id).map(|gelu| step.map(|x| gelu.at(x))),
            // A detached maximum only keeps `exp` in range. `Formula::keeps_gradients` checks that
            // its gradient cancels.
            Operator::Detach
                if step
                    .chain
                    .iter()
                    .all(|&id| !matches!(model.op(id), Op::Binary(..)))
                    && step.uses(model, [Operator::Max, Operator::Amax]) =>
            {
                |x| x
            }
            Operator::View | Operator::Reshape => {
                let sizes = model.items(model.argument(id, Arg::Shape)?)?;
                let is_column = matches!(sizes, &[_, one] if model.is_number(one, 1.0));
                // `x` must have two dimensions. If `x` had more, the view would merge the leading
                // dimensions.
                let is_of_rows =
                    model.rank(self.x) == Some(2) && model.is_last_axis(self.x, step.axis?);
                return (step.layout == RowShape::Dropped && is_column && is_of_rows)
                    .then_some(step.with_layout(RowShape::Kept));
            }
            _ => match operator.scalar() {
                Some(function) => function,
                None => return self.along_axis(id, operator, step),
            },
        };
        Some(step.map(elementwise))
    }

    fn along_axis(&self, id: ValueId, operator: Operator, step: Formula) -> Option<Formula> {
        let model = self.model;
        let largest = |row: &Row| row.iter().copied().fold(f64::MIN, f64::max);
        let Some(axis) = model.argument(id, Arg::Dim) else {
            let overall = step.rows.iter().map(largest).fold(f64::MIN, f64::max);
            return (operator == Operator::Max).then(|| Formula {
                layout: RowShape::Kept,
                ..step.map(|_| overall)
            });
        };
        let step = self.along(step, axis)?;
        let variance = || {
            let correction = model.argument(id, Arg::Correction).map_or(
                model.flag(id, Arg::Unbiased, true).choose(1.0, 0.0),
                |count| model.constant(count),
            )?;
            Some(move |row: &Row| {
                sum(&row.map(|x| (x - mean(row)).powi(2))) / (WIDTH as f64 - correction)
            })
        };
        let is_euclidean = model
            .argument(id, Arg::P)
            .is_none_or(|p| model.is_number(p, 2.0) || *model.op(p) == Op::None);
        let reduce: Box<dyn Fn(&Row) -> f64> = match (operator, step.layout) {
            (Operator::Unsqueeze, RowShape::Dropped) => {
                return Some(step.with_layout(RowShape::Kept));
            }
            (Operator::Squeeze, RowShape::Kept) => {
                return Some(step.with_layout(RowShape::Dropped));
            }
            (Operator::Softmax, RowShape::Full) => {
                return Some(step.map_rows(|row| row.map(|x| (x - log_sum_exp(row)).exp())));
            }
            (Operator::LogSoftmax, RowShape::Full) => {
                return Some(step.map_rows(|row| row.map(|x| x - log_sum_exp(row))));
            }
            (Operator::Sum, RowShape::Full) => Box::new(sum),
            (Operator::Mean, RowShape::Full) => Box::new(mean),
            (Operator::Max | Operator::Amax, RowShape::Full) => Box::new(largest),
            (Operator::Logsumexp, RowShape::Full) => Box::new(log_sum_exp),
            (Operator::Norm, RowShape::Full) if is_euclidean => Box::new(length),
            (Operator::Var | Operator::VarMean, RowShape::Full) => Box::new(variance()?),
            (Operator::Std | Operator::StdMean, RowShape::Full) => {
                Box::new(variance().map(|variance| move |row: &Row| variance(row).sqrt())?)
            }
            _ => return None,
        };
        let layout = model
            .flag(id, Arg::Keepdim, false)
            .choose(RowShape::Kept, RowShape::Dropped)?;
        Some(Formula {
            layout,
            ..step.map_rows(|row| [reduce(row); WIDTH])
        })
    }
}

impl Formula {
    fn with_layout(self, layout: RowShape) -> Self {
        Self { layout, ..self }
    }

    fn map(self, function: impl Fn(f64) -> f64) -> Self {
        self.map_rows(|row| row.map(&function))
    }

    fn map_rows(self, function: impl Fn(&Row) -> Row) -> Self {
        Self {
            rows: self.rows.iter().map(function).collect(),
            ..self
        }
    }
}
