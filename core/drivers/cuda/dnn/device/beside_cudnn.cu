// What cuDNN's attention needs before and after it. It follows the definitions of `Element` and `MaskElement`.

// cuDNN reads its seed and offset from the device's memory.
extern "C" __global__ void npukit_attention_seed(long long* seed, long long* offset, long long value) {
  *seed = value;
  *offset = 0;
}

// cuDNN does not say what it gives for a row whose scores are all -infinity.
extern "C" __global__ __launch_bounds__(kHiddenRowsThreads) void npukit_attention_hidden_rows(HiddenRowsArguments a) {
  const int lane = threadIdx.x % 32;
  const long long row = (long long)blockIdx.x * kHiddenRowsPerBlock + threadIdx.x / 32;
  if (row >= a.mask_batches * a.mask_heads * a.queries) {
    return;
  }
  const long long query = row % a.queries;
  const long long mask_head = row / a.queries % a.mask_heads;
  const long long mask_batch = row / a.queries / a.mask_heads;
  const long long seen = a.causal && query < a.keys ? query + 1 : a.keys;
  for (long long first = 0; first < seen; first += 32) {
    const long long key = first + lane;
    const bool shows =
        key < seen && ToFloat(At<const MaskElement>(a.mask, mask_batch, mask_head, query, key)) != MinusInfinity();
    if (__any_sync(0xFFFFFFFFu, shows)) {
      return;
    }
  }

  for (long long batch = mask_batch; batch < a.batches; batch += a.mask_batches) {
    for (long long head = mask_head; head < a.heads; head += a.mask_heads) {
      for (long long channel = lane; channel < a.channels; channel += 32) {
        Store(At<Element>(a.out, batch, head, query, channel), 0.0f);
      }
      if (lane == 0) {
        At<float>(a.logsumexp, batch, head, query, 0) = MinusInfinity();
      }
    }
  }
}
