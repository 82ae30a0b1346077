<?xml version='1.0' encoding='utf-8'?>
<testsuites><testsuite tests="7" failures="1" errors="0" skipped="2" name="ascendjax"><testcase name="plain_fp16" classname="ascendjax"><failure message="FAILED bound (slack=4, K=648): 16 of 12960 elements are wrong.">FAILED bound (slack=4, K=648): 16 of 12960 elements are wrong.
max_abs_error=117.5, max_share_of_bound=1.646e+05
They lie within n=0, c=0, d=0, h=0..1, w=0..8. The first:
  (0, 0, 0, 0, 0): 0.0, expected 48.202305
  (0, 0, 0, 0, 1): 0.0, expected 73.629196
  (0, 0, 0, 0, 2): 0.0, expected 76.24521
  (0, 0, 0, 0, 3): 0.0, expected 71.84668
  (0, 0, 0, 0, 4): 0.0, expected 69.08578
Likely cause: Part of the output looks never written: every wrong value is 0.0.</failure><system-out>bound (slack=4)</system-out></testcase><testcase name="causal_bf16" classname="ascendjax"><system-out>bound (slack=4)</system-out></testcase><testcase name="bf16_bias" classname="ascendjax"><system-out>bound (slack=4)</system-out></testcase><testcase name="strided" classname="ascendjax"><system-out>bound (slack=4)</system-out></testcase><testcase name="dilated" classname="ascendjax"><system-out>bound (slack=4)</system-out></testcase><testcase name="grouped" classname="ascendjax"><skipped message="groups=3 is not modelled" /></testcase><testcase name="eight_bit" classname="ascendjax"><skipped message="hifloat8 is not modelled" /></testcase></testsuite></testsuites>