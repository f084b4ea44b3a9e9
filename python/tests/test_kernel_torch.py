"""`check_kernel` and `assert_allowed` with PyTorch, where it is installed.

TENSORPROOF_KERNELS=N also judges the kernels in `kernels/`, and PyTorch's own on N seeds. It takes minutes for each seed.
"""

import os
import re
from pathlib import Path

import pytest

import tensorproof
from tensorproof import WrongResult, assert_allowed, check_kernel

torch = pytest.importorskip("torch")
from kernels.pytorch import OWN_KERNELS

from kernels import CASES, rows

F, nn = torch.nn.functional, torch.nn
SEEDS = int(os.environ.get("TENSORPROOF_KERNELS", "0"))
campaign = pytest.mark.skipif(not SEEDS, reason="set TENSORPROOF_KERNELS")


@pytest.fixture(autouse=True)
def seeded(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORPROOF_FAILURES", str(tmp_path))
    torch.manual_seed(0)


def judge(case, kernel=None, seed=0, **options):
    torch.manual_seed(seed)
    arguments = kernel or case.kernel, case.reference, *case.example()
    if case.is_faulty:
        with pytest.raises(WrongResult):
            check_kernel(*arguments, seed=seed, **options)
    else:
        # A remark would mean that it passed only for having the bits of its reference.
        assert not check_kernel(*arguments, seed=seed, **options).remarks


@campaign
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_kernels_are_judged_rightly(case):
    judge(case, time=120)


@campaign
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("case", OWN_KERNELS, ids=lambda case: case.name)
def test_pytorchs_own_kernels_pass(case, compiled):
    torch.compiler.reset()
    kernel = torch.compile(case.kernel) if compiled else case.kernel
    for seed in range(SEEDS):
        judge(case, kernel, seed, time=120)


if torch.cuda.is_available() and torch.cuda.get_device_capability() == (9, 0):
    from kernels import gpu

    @campaign
    @pytest.mark.parametrize("case, options", list(gpu.cases()), ids=lambda it: getattr(it, "name", ""))
    def test_kernels_on_hopper(case, options):
        torch.compiler.reset()
        judge(case, time=120, **options)


TARGETS, INDEX = torch.tensor([1, 0, 7, 3, -100, 2]), torch.tensor([1, 0, 5, 3, 3, 2])
TABLE, ZEROS = torch.linspace(-1, 1, 16), torch.zeros(8, dtype=torch.int32)


def in_place(x, y):
    z = x.clone()
    z[:, ::2] += y[:, 1::2]
    z.mul_(2)[0] = 1
    z[x > 0] = 0
    return z


def into_out(x, y):
    return torch.matmul(x, y.T, out=x.new_empty(6, 6))


def complex_rotary(x, y):
    turns = torch.polar(torch.ones(6, 4), torch.outer(torch.arange(6.0), 0.01 ** (torch.arange(4) / 4)))
    return torch.view_as_real(torch.view_as_complex(x.float().reshape(6, 4, 2)) * turns).flatten(1).type_as(x)


def quantise(x, y):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-12) / 448
    return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale


def route(x, y):
    weights, experts = (x @ y.T).softmax(-1).topk(2)
    return weights / weights.sum(-1, keepdim=True), experts


FORMULAS = """
x+y; x-2*y; torch.add(x,y,alpha=.3); 1-x; x/y; 2/x; x**2; x**3; x.abs()**.3; 2**x; x.abs().rsqrt(); x.exp2();
x.abs().log2(); x.abs().log10(); x.erfc(); x.trunc(); x.frac(); x.round(); x.floor(); x.sign(); x%y; x.fmod(y);
x//y; x.clamp(-.3,.7); x.clamp_min(0); x.clamp(y,y+1); torch.maximum(x,y); torch.max(x,y); x.lerp(y,.3);
x.addcmul(x,y,value=2); x.addcdiv(x,y); x.square(); torch.logaddexp(x,y); torch.xlogy(x,y.abs()); x.nan_to_num();
torch.where(x>0,x,.1*y); x.masked_fill(y>0,-1e4); x.isfinite(); torch.hypot(x,y); x.copysign(y); x.signbit();
x.sigmoid().logit(); torch.ldexp(x,INDEX[:,None]); F.gelu(x); F.gelu(x,approximate='tanh'); F.silu(x); F.mish(x);
F.elu(x); F.selu(x); F.celu(x); F.softplus(x); F.softplus(x,2,3); F.leaky_relu(x); F.hardswish(x);
F.hardsigmoid(x); F.hardtanh(x); F.relu6(x); F.logsigmoid(x); F.glu(x); F.softsign(x); F.tanhshrink(x);
F.softshrink(x); F.prelu(x,y[0]); F.threshold(x,.1,2); F.dropout(x,.5,False); x.sum(); x.sum(0);
x.mean(-1,keepdim=True); x.prod(1); x.amax(1); x.max(); x.max(1); x.min(0); x.argmax(1); x.argmin();
x.aminmax(dim=1); (x>0).any(1); (x>0).all(); (x>0).sum(1); x.var(1); x.std(0,unbiased=False); torch.var_mean(x,1);
x.norm(dim=1); x.norm(1); x.logsumexp(1); x.cumsum(1); x.cumprod(0); x.logcumsumexp(1); x.sort(1); x.topk(3);
x.argsort(); x.nansum(); x.softmax(0); x.log_softmax(1); x.softmax(1,dtype=torch.float32); x.count_nonzero();
x.diff(); F.layer_norm(x,(8,),y[0],y[1]); F.rms_norm(x,(8,),y[0]); F.group_norm(x.view(2,6,4),3,y[:,0],y[:,1]);
F.instance_norm(x.view(2,3,8)); F.batch_norm(x,y[0],y[1].abs(),y[2],y[3]);
F.batch_norm(x,None,None,y[2],y[3],True); F.normalize(x); F.cosine_similarity(x,y); x@y.T; x@y[0]; x[0]@y[0];
torch.outer(x[0],y[0]); torch.einsum('ik,jk->ji',x,y); F.linear(x,y,y[:,0]);
torch.baddbmm(x[:2,:3,None],x.view(2,3,8),y.view(2,8,3),beta=2,alpha=.5); torch.tensordot(x,y);
torch.addmv(x[:,0],x,y[0]); into_out(x,y); F.conv1d(x[None],y.view(4,6,2),padding='same');
F.conv2d(x.view(1,4,3,4),y.view(6,2,2,2),groups=2,stride=2,padding=1);
F.conv_transpose1d(x[None],y.view(6,2,4),stride=2); F.conv3d(x.view(1,2,2,3,4),y.view(3,2,2,2,2));
F.max_pool2d(x[None],2); F.max_pool1d(x,3,2,1); F.avg_pool2d(x[None],3,2,1,count_include_pad=False);
F.avg_pool1d(x,2); F.adaptive_avg_pool2d(x[None],(3,2)); F.adaptive_avg_pool1d(x,3);
F.unfold(x[None,None],2,padding=1); F.interpolate(x[None,None],scale_factor=2);
F.interpolate(x[None,None],scale_factor=2,mode='bilinear'); F.pixel_shuffle(x.view(1,4,3,4),2);
F.cross_entropy(x,TARGETS); F.cross_entropy(x,TARGETS,label_smoothing=.1);
F.cross_entropy(x,TARGETS,y[0].abs(),reduction='none'); F.cross_entropy(x,y.softmax(1));
F.nll_loss(x,TARGETS,reduction='sum'); F.mse_loss(x,y); F.smooth_l1_loss(x,y); F.huber_loss(x,y);
F.kl_div(x,y.softmax(1),reduction='batchmean'); F.binary_cross_entropy_with_logits(x,y.sigmoid());
-x.log_softmax(1)[torch.arange(6),INDEX]; F.scaled_dot_product_attention(x[None],y[None],x[None],is_causal=True);
F.scaled_dot_product_attention(x.view(1,4,3,4),y.view(1,2,6,4),x.view(1,2,6,4),enable_gqa=True,scale=.3);
x.flip(1); x.roll(3,1); x.repeat(2,1); x.repeat_interleave(2,1); x.tril(); x.triu(1); F.pad(x,(1,2,0,1));
F.pad(x[None],(1,2),'reflect'); F.pad(x[None],(1,2),'replicate'); F.pad(x[None],(1,2),'circular'); F.pad(x,(1,-2));
torch.stack([x,y],-1).flatten(1); x.unfold(1,3,2).sum(-1); x.diagonal()*2; torch.diag(x[0]); x.chunk(2,1);
x[INDEX]; x[:,INDEX]; x[INDEX,INDEX]; x[TARGETS>0]; x.index_select(1,INDEX); x.index_add(0,INDEX,y);
x.scatter(1,INDEX[:,None],y); x.index_copy(0,torch.arange(6).flip(0),y); x.take_along_dim(y.argmax(1,True),1);
F.embedding(INDEX,x); F.one_hot(x.argmax(1),8)*y; in_place(x,y); complex_rotary(x,y); quantise(x,y); route(x,y);
TABLE[(x.abs()*3).long()&15]; (x*20).round().clamp(-128,127).to(torch.int8); x.view(torch.uint8)>>4;
(x.float().view(torch.int32)&-65536).view(torch.float32); x.view(torch.uint8).view(torch.int64);
x*torch.full((8,),.1,dtype=x.dtype)+torch.linspace(0,1,8); x.new_zeros(6,8)+torch.ones_like(x);
x.double().sum(1).to(x.dtype); x*x.shape[1]**-.5*torch.tensor(.3); x/x.abs().max().item(); x.T.contiguous().t_();
torch.kron(x[:2],y[:2]); x.scatter_reduce(0,INDEX[:,None].expand(6,8),y,'amax');
torch.bucketize(x.float(),torch.tensor([-1.,0,1])); torch.special.ndtr(x); x.tanh()*30;
torch.linalg.cross(x[:,:3],y[:,:3]); layers[0](x); layers[1](x[None],x[None],x[None])[0]; layers[2](x[None]);
layers[3](x[None])[0]; layers[4](x[None])[0]; x.round().cummax(1); x.cummin(0); torch.atan2(x,y); x.median(1);
x.median(); x.kthvalue(2,0,True); torch.fmax(x,y.log()); torch.fmin(x.log(),y); torch.cdist(x,y); x.masked_select(y>0);
F.max_pool2d(x[None],3,2,ceil_mode=True,return_indices=True); F.max_pool3d(x.view(1,2,4,6),2,1,1,(1,2,2));
F.avg_pool2d(x[None],3,2,1,ceil_mode=True); F.avg_pool2d(x[None],2,3,1,True,False); F.avg_pool3d(x.view(1,2,4,6),2);
torch.searchsorted(x.sort(1)[0],y); torch.addbmm(x[:3,:3],x.view(2,3,8),y.view(2,8,3),alpha=2);
torch.linalg.solve_triangular(x[:,:6],y,upper=False,unitriangular=True); x.abs().to(torch.float8_e8m0fnu).float();
torch.linalg.solve_triangular(x[:,:6].exp(),y.T,upper=False,left=False); torch.view_as_complex(x.view(6,4,2)).abs();
torch.fake_quantize_per_tensor_affine(x,.1,1,-8,7); torch.fake_quantize_per_channel_affine(x,y[0].abs(),ZEROS,1,-8,7);
torch._weight_int8pack_mm(x.repeat(1,2),(y*9).repeat(1,2).char(),y[0,:6])
"""


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("formula", [formula.strip() for formula in FORMULAS.split(";")])
def test_an_op_is_captured(formula):
    layers = [
        nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.LayerNorm(8)),
        nn.MultiheadAttention(8, 2, batch_first=True),
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(),
        nn.GRU(8, 4, batch_first=True),
        nn.LSTM(8, 4, batch_first=True),
    ]
    function, (x, y) = eval(f"lambda x, y: {formula}", {**globals(), "layers": layers}), torch.randn(2, 6, 8)
    results = function(x, y)
    assert not assert_allowed(results, function, x, y).remarks
    first, *rest = results if isinstance(results, tuple) else [results]
    wrong = ~first if first.dtype == torch.bool else (first.double() * 1.5 + 1).to(first.dtype)
    with pytest.raises(WrongResult):
        assert_allowed([wrong, *rest], function, x, y)


def test_an_op_that_is_lacking_is_named():
    x = torch.randn(4, 4)
    with pytest.raises(tensorproof.UnsupportedError, match="aten.lgamma"):
        assert_allowed(x.lgamma(), torch.lgamma, x)
    with pytest.raises(tensorproof.UnsupportedError, match="random"):
        assert_allowed(x, F.dropout, x)


def test_a_reference_without_results_is_no_pass():
    for reference, x in (lambda x: None, torch.randn(4)), (torch.neg, torch.randn(0, 4)):
        with pytest.raises(tensorproof.Error, match="nothing to judge"):
            assert_allowed(reference(x), reference, x)
        with pytest.raises(tensorproof.Error, match="nothing to judge"):
            check_kernel(reference, reference, x)


def test_a_bad_capture_is_no_verdict():
    calls = iter(range(1, 100))
    with pytest.raises(tensorproof.Error, match="captured wrongly"):
        check_kernel(lambda x: x, lambda x: x * next(calls), torch.randn(8))


def test_the_kernel_gets_the_examples_strides_and_range():
    x, bias, index = torch.randn(9, 20).half()[1:, ::2].T, torch.randn(8).expand(10, 8), torch.randint(2, 7, (30,))

    def reference(x, options, index):
        return (x * options["scale"] + options["bias"])[index]

    def kernel(given, options, picks):
        assert (given.stride(), options["bias"].stride()) == (x.stride(), bias.stride())
        assert 2 <= picks.min() and picks.max() <= 6
        return reference(given, options, picks)

    assert len(check_kernel(kernel, reference, x, {"scale": 2, "bias": bias}, index, time=600).probes) > 20


def test_the_manuals_example_fails_as_it_says():
    page = (Path(__file__).parents[2] / "docs" / "check-kernel.md").read_text(encoding="utf-8")
    code, message = re.findall(r"```(?:python|text)\n(.*?)```", page, re.DOTALL)
    names = {}
    with pytest.raises(WrongResult, match=re.escape(message.splitlines()[0])):
        exec(code, names)  # noqa: S102 - it is the manual's own
    torch.testing.assert_close(*(names[it](names["x"], names["weight"]) for it in ("kernel", "reference")))


def test_a_failure_saves_its_inputs():
    with pytest.raises(WrongResult, match="large values") as raised:
        check_kernel(rows.unshifted_softmax, rows.softmax_reference, torch.randn(4, 99).half(), time=600)
    assert rows.unshifted_softmax(*torch.load(raised.value.path)).isnan().any()


def test_a_reference_may_work_in_place():
    x, y = torch.randn(2, 30)
    check_kernel(lambda x, y: x.copy_(x + y) * 2, lambda x, y: x.add_(y) * 2, x, y, time=600)
    with pytest.raises(WrongResult, match="result 1"):
        check_kernel(lambda x, y: (x + y) * 2, lambda x, y: x.add_(y) * 2, x, y, time=600)


def test_gradients_are_judged():
    def softmax(lost):
        class Softmax(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.shares = x.float().softmax(-1)
                return context.shares.to(x.dtype, copy=True)

            @staticmethod
            def backward(context, gradient):
                terms = context.shares * gradient
                return (terms - context.shares * terms[:, lost:].sum(-1, keepdim=True)).to(gradient.dtype)

        return Softmax.apply

    x = torch.randn(4, 300).bfloat16()
    check_kernel(softmax(0), rows.softmax_reference, x, gradients=True, time=600)
    with pytest.raises(WrongResult, match="gradient"):
        check_kernel(softmax(1), rows.softmax_reference, x, gradients=True, time=600)


@pytest.mark.parametrize(
    "function, shapes",
    [
        (lambda x, w, b: F.gelu(F.layer_norm(x, (16,), w, b)), [(4, 16), (16,), (16,)]),
        (lambda x, w: F.silu(F.conv2d(x, w, stride=2, padding=1, groups=2)), [(2, 4, 6, 7), (6, 2, 3, 3)]),
        (lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), [(1, 2, 9, 8)] * 3),
        (lambda x, w: F.cross_entropy(F.rms_norm(x, (8,), w, 1e-6), TARGETS), [(6, 8), (8,)]),
    ],
)
def test_pytorchs_own_gradients_pass(function, shapes):
    check_kernel(function, function, *map(torch.randn, shapes), gradients=True, time=600)


def test_a_large_product_is_sampled_in_every_row_and_column():
    a, b = torch.randn(2, 2048, 2048)
    c = a @ b
    assert "every index of every axis" in str(assert_allowed(c, torch.matmul, a, b))
    c[1000, 30] += 1
    with pytest.raises(WrongResult, match=r"result\[1000, 30\]"):
        assert_allowed(c, torch.matmul, a, b)
