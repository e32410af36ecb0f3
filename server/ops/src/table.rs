//! The table of operators: one row for each function or method of torch that hotfuse knows.
//!
//! A row reads `Variant "name" (Signature): properties;`. Each property is a method of [`Facts`],
//! which explains it. Rows are grouped by what the operator does with its input's memory.
//!
//! Only an operator with a signature becomes a node of its own in a function's dataflow. The
//! others stay opaque calls, and their properties are looked up by name.

use crate::Element::{Bool, Float, Integer};
use crate::Promotion::{Branches, Items};
use crate::RankRule::*;
use crate::facts::Facts;
use crate::formula::{activations, arithmetic, functions};
use crate::{Arg, TensorOperation, scalar};

macro_rules! operators {
    ($($operation:expr => {$(
        $variant:ident $name:literal $(($($parameter:ident),+))?
        $(: $($property:ident $(($value:expr))?),+)?;
    )+})+) => {
        /// A function or a tensor method of torch, whichever of its spellings the source uses.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Operator {
            $($($variant,)+)+
        }

        impl Operator {
            pub const ALL: &[Self] = &[$($(Self::$variant,)+)+];
        }

        /// The rows of the table, in the order of the variants of [`Operator`].
        pub(crate) static TABLE: &[Facts] = &[$($(
            Facts::new(&[$name], &[$($(Arg::$parameter),+)?], $operation)
                $($(.$property($($value)?))+)?,
        )+)+];
    };
}

operators! {
    Some(TensorOperation::Elementwise) => {
        Abs "abs" (Input): method, rank(Same), scalar(f64::abs), formula(functions::abs);
        Add "add" (Input, Other): method, formula(arithmetic::add);
        Addcdiv "addcdiv": method, formula(arithmetic::addcdiv);
        Addcmul "addcmul": method, formula(arithmetic::addcmul);
        Clamp "clamp" (Input, Min, Max): numpy_alias("clip"), method, rank(Same);
        ClampMax "clamp_max" (Input, Max): method, formula(arithmetic::clamp_max);
        ClampMin "clamp_min" (Input, Min): method, formula(arithmetic::clamp_min);
        Clone "clone": method, rank(Same), keeps_dtype, torch_only;
        Cos "cos": method, rank(Same), formula(functions::cos);
        Div "div" (Input, Other): alias("divide"), alias("true_divide"), method,
            aten(&["div", "divide", "true_divide"]), formula(arithmetic::div);
        Elu "elu": inplace_at(2), formula(activations::elu);
        Erf "erf" (Input): method, rank(Same), scalar(libm::erf), formula(functions::erf);
        Exp "exp" (Input): method, rank(Same), gives(Float), autocast_widens, scalar(f64::exp),
            formula(functions::exp);
        Expm1 "expm1": formula(functions::expm1);
        Gelu "gelu" (Input, Approximate): rank(Same), gives(Float), activation_layer("GELU"),
            saves_input, formula(activations::gelu);
        Hardsigmoid "hardsigmoid" (Input, Inplace): activation_layer("Hardsigmoid"),
            scalar(scalar::hardsigmoid), formula(activations::hardsigmoid);
        Hardswish "hardswish" (Input, Inplace): activation_layer("Hardswish"),
            formula(activations::hardswish);
        Hardtanh "hardtanh" (Input, MinVal, MaxVal, Inplace): formula(activations::hardtanh);
        LeakyRelu "leaky_relu": inplace_at(2), formula(activations::leaky_relu);
        Lerp "lerp": method, formula(arithmetic::lerp);
        Log "log" (Input): method, rank(Same), gives(Float), autocast_widens, scalar(f64::ln),
            formula(functions::log);
        Log10 "log10": formula(functions::log10);
        Log1p "log1p" (Input): method, autocast_widens, scalar(f64::ln_1p),
            formula(functions::log1p);
        Log2 "log2": formula(functions::log2);
        MaskedFill "masked_fill" (Input, Mask, Value): method, rank(Same), keeps_dtype,
            recorded_in_order, formula(arithmetic::masked_fill);
        Maximum "maximum" (Input, Other): formula(arithmetic::maximum);
        Minimum "minimum" (Input, Other): formula(arithmetic::minimum);
        Mish "mish" (Input, Inplace): activation_layer("Mish"), formula(activations::mish);
        Mul "mul" (Input, Other): alias("multiply"), method, aten(&["mul", "multiply"]),
            formula(arithmetic::mul);
        Neg "neg" (Input): alias("negative"), method, formula(arithmetic::neg);
        Pow "pow" (Input, Exponent): method, formula(arithmetic::pow);
        Reciprocal "reciprocal" (Input): method, formula(arithmetic::reciprocal);
        Relu "relu" (Input, Inplace): method, rank(Same), activation_layer("ReLU"),
            scalar(scalar::relu), formula(activations::relu);
        Relu6 "relu6" (Input, Inplace): activation_layer("ReLU6"), scalar(scalar::relu6),
            formula(activations::relu6);
        Rsqrt "rsqrt" (Input): method, formula(arithmetic::rsqrt);
        Selu "selu": inplace_at(1), formula(activations::selu);
        Sigmoid "sigmoid" (Input): alias("expit"), method, rank(Same), gives(Float),
            activation_layer("Sigmoid"), scalar(scalar::sigmoid), formula(functions::sigmoid);
        Silu "silu" (Input, Inplace): rank(Same), gives(Float), activation_layer("SiLU"),
            scalar(scalar::silu), saves_input, formula(activations::silu);
        Sin "sin": method, rank(Same), formula(functions::sin);
        Softplus "softplus" (Input, Beta, Threshold): autocast_widens, activation_layer("Softplus"),
            saves_input, formula(activations::softplus);
        Sqrt "sqrt" (Input): method, formula(arithmetic::sqrt);
        Square "square" (Input): method, formula(arithmetic::square);
        Sub "sub" (Input, Other): alias("subtract"), method, aten(&["sub", "rsub", "subtract"]),
            formula(arithmetic::sub);
        Tanh "tanh" (Input): method, rank(Same), gives(Float), activation_layer("Tanh"),
            scalar(f64::tanh), formula(functions::tanh);
        Where "where" (Condition, Input, Other): method, promotes(Branches), recorded_in_order,
            formula(arithmetic::choice);
    }

    Some(TensorOperation::View) => {
        AsTensor "as_tensor";
        Atleast1d "atleast_1d";
        Atleast2d "atleast_2d";
        Atleast3d "atleast_3d";
        BFloat16 "bfloat16": method;
        Cpu "cpu": method;
        Cuda "cuda": method, rank(Same), keeps_dtype;
        Detach "detach" (Input): method, rank(Same), keeps_dtype;
        Double "double": method;
        Flatten "flatten" (Input, StartDim, EndDim): method, numpy_method, rank(Flattened),
            keeps_dtype;
        Float "float": method;
        Half "half": method;
        Npu "npu": method, rank(Same), keeps_dtype;
        Numpy "numpy";
        Ravel "ravel";
        Reshape "reshape" (Input, Shape): variadic, method, numpy_method, rank(OfSizes),
            keeps_dtype;
        ReshapeAs "reshape_as" (Input, Other): method;
        Squeeze "squeeze" (Input, Dim): method, numpy_method, keeps_dtype;
        To "to": method, rank(Same);
        Type "type": method;
        TypeAs "type_as": method;
        Unflatten "unflatten" (Input, Dim, Sizes): method, keeps_dtype;
        Unsqueeze "unsqueeze" (Input, Dim): method, rank(OneMore), keeps_dtype;
        ViewAsReal "view_as_real";
    }

    Some(TensorOperation::StrictView) => {
        AsStrided "as_strided": method;
        Stride "stride";
        View "view" (Input, Shape): variadic, method, numpy_method, rank(OfSizes), keeps_dtype;
        ViewAs "view_as" (Input, Other): method, keeps_dtype;
        ViewAsComplex "view_as_complex";
    }

    Some(TensorOperation::Reordering) => {
        BroadcastTo "broadcast_to";
        Chunk "chunk" (Input, Chunks, Dim): alias("tensor_split"), query_method, returns_tuple,
            rank(Same), keeps_dtype;
        Diagonal "diagonal";
        Expand "expand" (Input, Sizes): variadic, method, rank(OfSizes), keeps_dtype;
        ExpandAs "expand_as": method, keeps_dtype, torch_only;
        Hsplit "hsplit";
        Moveaxis "moveaxis";
        Movedim "movedim": method;
        Narrow "narrow" (Input, Dim, Start, Length): method, rank(Same), keeps_dtype;
        Permute "permute" (Input, Dims): variadic, method, rank(OfSizes), keeps_dtype;
        Rearrange "rearrange";
        Select "select";
        Split "split" (Input, SplitSize, Dim): query_method, numpy_method, returns_tuple,
            rank(Same), keeps_dtype;
        T "t" (Input): method, rank(Same), keeps_dtype;
        Transpose "transpose" (Input, Dim0, Dim1): numpy_alias("swapaxes"), alias("swapdims"),
            method, numpy_method, rank(Same), keeps_dtype;
        Unbind "unbind" (Input, Dim): query_method, returns_tuple, rank(OneFewer), keeps_dtype;
        Unfold "unfold": method;
        Vsplit "vsplit";
    }

    Some(TensorOperation::Contiguous) => {
        Contiguous "contiguous" (Input): method, rank(Same), keeps_dtype;
    }

    Some(TensorOperation::KeepsLayout) => {
        BatchNorm "batch_norm": updates_arguments;
        Celu "celu": inplace_at(2), formula(activations::celu);
        GroupNorm "group_norm" (Input, NumGroups, Weight, Bias, Eps): autocast_widens,
            recorded_in_order, saves_input;
        InstanceNorm "instance_norm": updates_arguments;
        Interpolate "interpolate";
        Logsigmoid "logsigmoid" (Input): scalar(scalar::logsigmoid),
            formula(activations::logsigmoid);
        OnesLike "ones_like": rank(Same);
        PixelShuffle "pixel_shuffle";
        PixelUnshuffle "pixel_unshuffle";
        Prelu "prelu";
        Softsign "softsign": formula(activations::softsign);
        Threshold "threshold": inplace_at(3);
        ZerosLike "zeros_like": rank(Same);
    }

    Some(TensorOperation::FollowsMemory) => {
        Bernoulli "bernoulli": random;
        DataPtr "data_ptr";
        Dropout "dropout" (Input, P, Training, Inplace): rank(Same), random;
        Frombuffer "frombuffer";
        RandLike "rand_like": random;
        RandintLike "randint_like": random;
        RandnLike "randn_like": random;
        Rrelu "rrelu": random, inplace_at(4);
        Storage "storage";
        UntypedStorage "untyped_storage";
    }

    Some(TensorOperation::Gathering) => {
        Amax "amax" (Input, Dim, Keepdim): method, rank(SameWithKeepdim);
        Amin "amin": method;
        Cat "cat" (Tensors, Dim): alias("concat"), alias("concatenate"), rank(OfFirstItem),
            promotes(Items), aten(&["cat", "concat", "concatenate"]);
        Cumsum "cumsum": method;
        Flip "flip" (Input, Dims): variadic, method, rank(Same), keeps_dtype;
        Gather "gather" (Input, Dim, Index): method, rank(Same), keeps_dtype, recorded_in_order;
        IndexSelect "index_select": method;
        Item "item": query_method;
        LogSoftmax "log_softmax" (Input, Dim): method, rank(Same), autocast_widens, takes_dtype,
            activation_layer("LogSoftmax");
        MaskedSelect "masked_select" (Input, Mask): method, recorded_in_order;
        Normalize "normalize";
        Pad "pad";
        Repeat "repeat" (Input, Sizes): variadic, method, numpy_method, rank(OfSizes), keeps_dtype;
        RepeatInterleave "repeat_interleave" (Input, Repeats, Dim): method;
        Roll "roll": method;
        Softmax "softmax" (Input, Dim): method, rank(Same), gives(Float), autocast_widens,
            takes_dtype, activation_layer("Softmax");
        Stack "stack" (Tensors, Dim): promotes(Items);
        Tile "tile": method;
        Tolist "tolist";
        Tril "tril" (Input, Diagonal): method, rank(Same), keeps_dtype;
        Triu "triu" (Input, Diagonal): method, rank(Same), keeps_dtype;
    }

    Some(TensorOperation::Rounding) => {
        Argmax "argmax": method, gives(Integer);
        Argmin "argmin": method, gives(Integer);
        Argsort "argsort": method, gives(Integer);
        Bool "bool": method, rank(Same), gives(Bool), torch_only;
        Bucketize "bucketize";
        Byte "byte";
        Ceil "ceil": method;
        Char "char";
        CountNonzero "count_nonzero";
        Digitize "digitize";
        Eq "eq": method, gives(Bool);
        Equal "equal";
        Fix "fix";
        Floor "floor": method;
        FloorDivide "floor_divide";
        Fmod "fmod";
        Frac "frac";
        Ge "ge": method, gives(Bool);
        Greater "greater";
        GreaterEqual "greater_equal";
        Gt "gt": method, gives(Bool);
        Heaviside "heaviside";
        Histc "histc";
        Int "int": method, gives(Integer);
        Isfinite "isfinite": gives(Bool);
        Isinf "isinf": gives(Bool);
        Isnan "isnan": gives(Bool);
        Isneginf "isneginf";
        Isposinf "isposinf";
        Kthvalue "kthvalue";
        Le "le": method, gives(Bool);
        Less "less";
        LessEqual "less_equal";
        Long "long": method, rank(Same), gives(Integer), torch_only;
        Lt "lt": method, gives(Bool);
        Max "max" (Input, Dim, Keepdim): method, numpy_method;
        Median "median";
        Min "min": method;
        NanToNum "nan_to_num";
        Nanmean "nanmean";
        Nansum "nansum";
        Ne "ne": method, gives(Bool);
        Nonzero "nonzero": method, gives(Integer);
        NotEqual "not_equal";
        Remainder "remainder";
        Round "round": method;
        Searchsorted "searchsorted";
        Sgn "sgn";
        Short "short";
        Sign "sign": method;
        Signbit "signbit";
        Sort "sort": returns_tuple;
        Topk "topk" (Input, K, Dim, Largest, Sorted): query_method, returns_tuple, rank(Same);
        Trunc "trunc";
        Unique "unique";
    }

    Some(TensorOperation::Mixing) => {
        Bmm "bmm" (Input, Mat2): method, rank(Fixed(3)), recorded_in_order;
        Matmul "matmul" (Input, Other): method;
        Mean "mean" (Input, Dim, Keepdim): method, numpy_method, rank(Reduced), gives(Float),
            takes_dtype;
        Mm "mm" (Input, Mat2): method, rank(Fixed(2)), recorded_in_order;
        NewEmpty "new_empty": method, torch_only;
        NewFull "new_full": method, torch_only;
        NewOnes "new_ones": method, torch_only;
        NewTensor "new_tensor": method;
        NewZeros "new_zeros": method, torch_only;
        Std "std" (Input, Dim, Unbiased, Keepdim, Correction): method, numpy_method, saves_input;
        Sum "sum" (Input, Dim, Keepdim): method, numpy_method, rank(Reduced), autocast_widens,
            takes_dtype;
        Var "var" (Input, Dim, Unbiased, Keepdim, Correction): method, numpy_method,
            rank(SameWithKeepdim), saves_input;
    }

    Some(TensorOperation::Query) => {
        Dim "dim": query_method;
        ElementSize "element_size";
        IsContiguous "is_contiguous";
        IsFloatingPoint "is_floating_point";
        Ndimension "ndimension";
        Numel "numel": query_method;
        Size "size": query_method, numpy_method;
    }

    // The analyses of memory and rounding assume the worst of the operators in this group.
    None => {
        Addmm "addmm": method;
        All "all": method, gives(Bool);
        Any "any": method, gives(Bool);
        Arange "arange": rank(Fixed(1));
        Baddbmm "baddbmm": method;
        BinaryCrossEntropy "binary_cross_entropy";
        BroadcastTensors "broadcast_tensors": returns_tuple;
        CrossEntropy "cross_entropy": rank(Loss);
        Cumprod "cumprod": method;
        Einsum "einsum" (Equation, Operands): variadic;
        Embedding "embedding": updates_arguments;
        EmbeddingBag "embedding_bag": updates_arguments;
        Empty "empty": default_dtype;
        Erfc "erfc" (Input): scalar(libm::erfc);
        Eye "eye": rank(Fixed(2));
        Fill "fill": method;
        Full "full";
        IndexAdd "index_add": method;
        IndexCopy "index_copy": method;
        IndexFill "index_fill": method;
        IndexPut "index_put": method;
        LayerNorm "layer_norm" (Input, NormalizedShape, Weight, Bias, Eps): rank(Same),
            gives(Float), autocast_widens, recorded_in_order, saves_input;
        Linspace "linspace": rank(Fixed(1));
        LogicalAnd "logical_and": method, gives(Bool);
        LogicalNot "logical_not" (Input): method, rank(Same), gives(Bool);
        LogicalOr "logical_or": method, gives(Bool);
        Logsumexp "logsumexp" (Input, Dim, Keepdim): method, autocast_widens;
        MaskedScatter "masked_scatter": method;
        Meshgrid "meshgrid": returns_tuple;
        MseLoss "mse_loss": rank(Loss);
        Multinomial "multinomial": gives(Integer), random;
        Ndtr "ndtr" (Input): scalar(scalar::ndtr), formula(functions::ndtr);
        NllLoss "nll_loss";
        Norm "norm" (Input, P, Dim, Keepdim): alias("vector_norm"), method, rank(SameWithKeepdim),
            autocast_widens, takes_dtype, aten(&["norm", "linalg_vector_norm", "linalg_norm"]),
            saves_input;
        OneHot "one_hot" (Tensor, NumClasses);
        Ones "ones": default_dtype;
        Outer "outer": rank(Fixed(2));
        Prod "prod": method;
        Rand "rand": default_dtype, random;
        Randint "randint": gives(Integer), random;
        Randn "randn": default_dtype, random;
        Randperm "randperm": rank(Fixed(1)), gives(Integer), random;
        RmsNorm "rms_norm" (Input, NormalizedShape, Weight, Eps): rank(Same), recorded_in_order,
            saves_input;
        ScaledDotProductAttention "scaled_dot_product_attention";
        Scatter "scatter": method;
        ScatterAdd "scatter_add": method;
        StdMean "std_mean" (Input, Dim, Unbiased, Keepdim, Correction): returns_tuple;
        Tensor "tensor";
        VarMean "var_mean" (Input, Dim, Unbiased, Keepdim, Correction): returns_tuple, saves_input;
        Zero "zero": method;
        Zeros "zeros": default_dtype;
    }
}
