<?xml version='1.0' encoding='utf-8'?>
<testsuites><testsuite tests="7" failures="1" errors="1" skipped="1" name="ascendjax"><testcase name="forward" classname="ascendjax"><system-out>bound (slack=4)
36 finite values compared</system-out></testcase><testcase name="no_bias" classname="ascendjax"><failure message="FAILED bound (slack=4, K=24): 36 of 36 elements are wrong.">FAILED bound (slack=4, K=24): 36 of 36 elements are wrong.
36 finite values compared, max_abs_error=0.8472, max_share_of_bound=6.13e+04, nan_or_inf_mismatches=0
They lie within n=0, c=0..3, d=0, h=0..2, w=0..2. The first:
  (0, 0, 0, 0, 0): -0.6436, expected -0.16265687
  (0, 0, 0, 0, 1): 0.7524, expected 1.2332026
  (0, 0, 0, 0, 2): 1.673, expected 2.153991
  (0, 0, 0, 1, 0): -1.082, expected -0.6015219
  (0, 0, 0, 1, 1): 1.262, expected 1.7422338
Likely cause: Every wrong value is right if the bias is missing.</failure><system-out>bound (slack=4)
36 finite values compared</system-out></testcase><testcase name="hf32" classname="ascendjax"><system-out>bound (slack=4)
16 finite values compared</system-out></testcase><testcase name="filter_gradient" classname="ascendjax"><system-out>bound (slack=4)
32 finite values compared</system-out></testcase><testcase name="less_than" classname="ascendjax"><system-out>exact
8 finite values compared</system-out></testcase><testcase name="unknown_operator" classname="ascendjax"><skipped message="the operator 'softmax' is not modelled" /></testcase><testcase name="bad_shapes" classname="ascendjax"><error message="line 8, column input_shapes: Conv3D: the input has 3 channels and the weight takes 5; with groups=1 it must take 3. Channels are axis 1." /></testcase></testsuite></testsuites>