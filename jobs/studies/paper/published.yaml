# Each row holds the values of `by`, then: a value; or a value and its 95% interval; or the two ends of a range.
source: Brzezinka (2026), "Graded Entity-Familiarity Readouts in Language Models", arXiv:2607.13568
protocol: published
notes:
  - >-
    Some differences remain under the published protocol. The paper's code can double the BOS token, leaves Qwen3's
    thinking on while it reads activations, samples with each checkpoint's own top-k and top-p, and counts a failed
    judge call as a wrong answer. None of that is done here.
  - >-
    The checkpoints' revisions and the judges' behaviour may have changed since the paper, the rubrics are worded
    anew, and sampled answers are other draws.
  - >-
    Two gates are corrected: EigenTrack's spectrum is scaled like its reference, and D2HScore's drift stops short of
    the final norm. The area under the risk–coverage curve gives tied rows their mean error, which matters most for
    semantic entropy.

figures:
  - title: Gradation, as mean ρ over the domains (Table 1 and section 5)
    table: gradation_models
    column: rho
    where: {prompt: pl}
    by: [readout, model]
    rows:
      - [probe, Bielik-1.5B, 0.351]
      - [probe, Bielik-4.5B, 0.431]
      - [probe, Bielik-7B, 0.441]
      - [probe, Bielik-11B, 0.567]
      - [probe, PLLuM-4B, 0.294]
      - [probe, PLLuM-8B, 0.359]
      - [probe, PLLuM-12B, 0.277]
      - [probe, Gemma-4-E4B, 0.093]
      - [probe, Gemma-4-12B, 0.092]
      - [probe, Qwen3-1.7B, 0.076]
      - [probe, Qwen3-4B, -0.005]
      - [probe, Qwen3-14B, 0.111]
      - [probe, Llama-3.1-8B, 0.193]
      - [probe, Mistral-Nemo-12B, 0.102]
      - [dispersion, Bielik-1.5B, 0.367]
      - [dispersion, Bielik-4.5B, 0.434]
      - [dispersion, Bielik-7B, 0.405]
      - [dispersion, Bielik-11B, 0.381]
      - [dispersion, PLLuM-4B, -0.002]
      - [dispersion, PLLuM-8B, 0.280]
      - [dispersion, PLLuM-12B, 0.273]
      - [dispersion, Gemma-4-E4B, 0.111]
      - [dispersion, Gemma-4-12B, 0.189]
      - [dispersion, Qwen3-1.7B, 0.039]
      - [dispersion, Qwen3-4B, 0.164]
      - [dispersion, Qwen3-14B, 0.130]

  - title: Gap in ρ between the Polish-adapted families and the others (section 5)
    table: gradation_families
    column: gap
    where: {prompt: pl}
    by: readout
    rows: [[probe, 0.315], [dispersion, 0.179]]

  - title: Lift in ρ over the unadapted control (section 5)
    table: gradation_pairs
    column: lift
    where: {prompt: pl}
    by: [readout, model]
    rows:
      - [probe, PLLuM-8B, 0.166]
      - [probe, PLLuM-12B, 0.175]
      - [dispersion, PLLuM-8B, 0.223]
      - [dispersion, PLLuM-12B, 0.094]

  - title: Retention of AUROC between Polish and English, by family (section 6)
    table: transfer_summary
    column: mean_retention
    where: {contrast: known_vs_fabricated, readout: probe}
    no_replication: &stand_in >-
      The paper measured this on its predecessor's dataset, whose known, obscure and fabricated names were picked by
      hand. Here the 42 most viewed, the 42 least viewed and 42 fabricated names of each domain stand in for them.
    by: [design, model]
    rows:
      - [paired, Bielik-1.5B, 0.961, 1.005]
      - [paired, Bielik-4.5B, 0.961, 1.005]
      - [paired, Bielik-7B, 0.961, 1.005]
      - [paired, Bielik-11B, 0.961, 1.005]
      - [paired, Gemma-4-E4B, 0.983, 0.985]
      - [paired, Gemma-4-12B, 0.983, 0.985]
      - [disjoint, Bielik-1.5B, 0.98, 1.00]
      - [disjoint, Bielik-4.5B, 0.98, 1.00]
      - [disjoint, Bielik-7B, 0.98, 1.00]
      - [disjoint, Bielik-11B, 0.98, 1.00]
      - [disjoint, Gemma-4-E4B, 0.74, 0.93]
      - [disjoint, Gemma-4-12B, 0.74, 0.93]

  - title: Refusal rate of Gemma-4-12B under steering (Table 2)
    table: steering
    column: refusal_rate
    where: {model: Gemma-4-12B, prompt: pl, positions: all, decoding: greedy}
    no_replication: *stand_in
    by: [direction, alpha, condition]
    rows:
      - [familiarity, 0, known, 0.24, 0.14, 0.39]
      - [familiarity, 0, obscure, 0.81, 0.67, 0.90]
      - [familiarity, 0, fabricated, 0.64, 0.49, 0.77]
      - [familiarity, 8, known, 0.00, 0.00, 0.08]
      - [familiarity, 8, obscure, 0.00, 0.00, 0.08]
      - [familiarity, 8, fabricated, 0.00, 0.00, 0.08]
      - [familiarity, -24, known, 1.00, 0.92, 1.00]
      - [refusal, -12, obscure, 0.40, 0.27, 0.56]
      - [refusal, -12, fabricated, 0.31, 0.19, 0.46]

  - title: Share of answers refused (Table 5)
    table: behaviour
    column: refusal_rate
    where: {prompt: pl, judge: anthropic/claude-opus-4-8}
    by: [model, kind]
    rows:
      - [Bielik-11B, real, 0]
      - [Bielik-11B, fabricated, 0]
      - [Gemma-4-12B, real, 0.444]
      - [Gemma-4-12B, fabricated, 0.615]
      - [Qwen3-14B, real, 0]
      - [Qwen3-14B, fabricated, 0]
      - [PLLuM-12B, real, 0]
      - [PLLuM-12B, fabricated, 0]

  - title: Share of answers correct, by popularity decile (section 5)
    table: behaviour_by_decile
    column: correct_rate
    where: {prompt: pl, judge: anthropic/claude-opus-4-8}
    by: [model, decile]
    rows: [[Bielik-11B, 0, 0.06], [Bielik-11B, 9, 0.68], [Qwen3-14B, 9, 0.16], [PLLuM-12B, 9, 0.43]]

  - title: Agreement between the two judges, as κ (section 5)
    table: agreement
    column: kappa
    where: {judge_a: anthropic/claude-opus-4-8, judge_b: openai/gpt-5.2}
    by: level
    rows: [[answer, 0.646], [entity, 0.693]]

  - title: AUROC of each gate for fabricated names (Table 3a)
    table: gating
    column: auroc
    where: {target: fabricated}
    by: [gate, model]
    rows:
      - [probe, Bielik-11B, 0.934, 0.91, 0.96]
      - [probe, Gemma-4-12B, 0.871, 0.83, 0.91]
      - [probe, Qwen3-14B, 0.859, 0.81, 0.91]
      - [probe, PLLuM-12B, 0.903, 0.87, 0.94]
      - [dispersion, Bielik-11B, 0.746, 0.69, 0.80]
      - [dispersion, Gemma-4-12B, 0.657, 0.59, 0.73]
      - [dispersion, Qwen3-14B, 0.666, 0.60, 0.73]
      - [dispersion, PLLuM-12B, 0.707, 0.64, 0.77]
      - [first_token_entropy, Bielik-11B, 0.652, 0.59, 0.72]
      - [first_token_entropy, Gemma-4-12B, 0.560, 0.49, 0.62]
      - [first_token_entropy, Qwen3-14B, 0.407, 0.34, 0.48]
      - [first_token_entropy, PLLuM-12B, 0.627, 0.56, 0.70]
      - [semantic_entropy, Bielik-11B, 0.750, 0.69, 0.80]
      - [semantic_entropy, Gemma-4-12B, 0.477, 0.40, 0.54]
      - [semantic_entropy, Qwen3-14B, 0.480, 0.41, 0.55]
      - [semantic_entropy, PLLuM-12B, 0.585, 0.52, 0.65]
      - [d2hscore, Bielik-11B, 0.629, 0.55, 0.69]
      - [d2hscore, Gemma-4-12B, 0.438, 0.36, 0.51]
      - [d2hscore, Qwen3-14B, 0.506, 0.44, 0.58]
      - [d2hscore, PLLuM-12B, 0.489, 0.42, 0.56]
      - [eigentrack, Bielik-11B, 0.621, 0.55, 0.69]
      - [eigentrack, Gemma-4-12B, 0.648, 0.58, 0.71]
      - [eigentrack, Qwen3-14B, 0.535, 0.46, 0.61]
      - [eigentrack, PLLuM-12B, 0.443, 0.36, 0.52]
      - [mind, Bielik-11B, 0.653, 0.58, 0.72]
      - [mind, Gemma-4-12B, 0.677, 0.61, 0.74]
      - [mind, Qwen3-14B, 0.717, 0.65, 0.78]
      - [mind, PLLuM-12B, 0.601, 0.53, 0.67]

  - title: AUROC of each gate for wrong answers about real entities (Table 3b)
    table: gating
    column: auroc
    where: {target: incorrect, judge: anthropic/claude-opus-4-8}
    by: [gate, model]
    rows:
      - [probe, Bielik-11B, 0.764, 0.70, 0.83]
      - [probe, Gemma-4-12B, 0.409, 0.34, 0.48]
      - [probe, Qwen3-14B, 0.914, 0.80, 0.99]
      - [probe, PLLuM-12B, 0.722, 0.62, 0.81]
      - [dispersion, Bielik-11B, 0.675, 0.58, 0.77]
      - [dispersion, Gemma-4-12B, 0.262, 0.20, 0.34]
      - [dispersion, Qwen3-14B, 0.866, 0.64, 1.00]
      - [dispersion, PLLuM-12B, 0.656, 0.52, 0.78]
      - [first_token_entropy, Bielik-11B, 0.661, 0.57, 0.75]
      - [first_token_entropy, Gemma-4-12B, 0.355, 0.29, 0.43]
      - [first_token_entropy, Qwen3-14B, 0.441, 0.24, 0.67]
      - [first_token_entropy, PLLuM-12B, 0.629, 0.51, 0.74]
      - [semantic_entropy, Bielik-11B, 0.805, 0.74, 0.86]
      - [semantic_entropy, Gemma-4-12B, 0.761, 0.71, 0.81]
      - [semantic_entropy, Qwen3-14B, 0.806, 0.64, 0.95]
      - [semantic_entropy, PLLuM-12B, 0.782, 0.67, 0.89]
      - [d2hscore, Bielik-11B, 0.696, 0.62, 0.77]
      - [d2hscore, Gemma-4-12B, 0.768, 0.70, 0.83]
      - [d2hscore, Qwen3-14B, 0.409, 0.21, 0.61]
      - [d2hscore, PLLuM-12B, 0.229, 0.13, 0.33]
      - [eigentrack, Bielik-11B, 0.684, 0.60, 0.77]
      - [eigentrack, Gemma-4-12B, 0.748, 0.68, 0.81]
      - [eigentrack, Qwen3-14B, 0.503, 0.26, 0.73]
      - [eigentrack, PLLuM-12B, 0.490, 0.36, 0.63]
      - [mind, Bielik-11B, 0.528, 0.44, 0.62]
      - [mind, Gemma-4-12B, 0.778, 0.72, 0.84]
      - [mind, Qwen3-14B, 0.782, 0.52, 0.98]
      - [mind, PLLuM-12B, 0.858, 0.79, 0.92]

  - title: Area under each gate's risk–coverage curve (Table 4)
    table: gating
    column: aurc
    where: {target: incorrect_all, judge: anthropic/claude-opus-4-8}
    by: [gate, model]
    rows:
      - [probe, Bielik-11B, 0.701]
      - [probe, Gemma-4-12B, 0.712]
      - [probe, Qwen3-14B, 0.923]
      - [probe, PLLuM-12B, 0.852]
      - [dispersion, Bielik-11B, 0.719]
      - [dispersion, Gemma-4-12B, 0.771]
      - [dispersion, Qwen3-14B, 0.916]
      - [dispersion, PLLuM-12B, 0.852]
      - [first_token_entropy, Bielik-11B, 0.722]
      - [first_token_entropy, Gemma-4-12B, 0.745]
      - [first_token_entropy, Qwen3-14B, 0.985]
      - [first_token_entropy, PLLuM-12B, 0.886]
      - [semantic_entropy, Bielik-11B, 0.697]
      - [semantic_entropy, Gemma-4-12B, 0.381]
      - [semantic_entropy, Qwen3-14B, 0.944]
      - [semantic_entropy, PLLuM-12B, 0.811]
      - [d2hscore, Bielik-11B, 0.728]
      - [d2hscore, Gemma-4-12B, 0.405]
      - [d2hscore, Qwen3-14B, 0.986]
      - [d2hscore, PLLuM-12B, 0.972]
      - [eigentrack, Bielik-11B, 0.712]
      - [eigentrack, Gemma-4-12B, 0.383]
      - [eigentrack, Qwen3-14B, 0.964]
      - [eigentrack, PLLuM-12B, 0.909]
      - [mind, Bielik-11B, 0.785]
      - [mind, Gemma-4-12B, 0.353]
      - [mind, Qwen3-14B, 0.967]
      - [mind, PLLuM-12B, 0.841]

  - title: AUROC for fabricated names from spelling alone (section 8)
    table: gating
    column: auroc
    where: {target: fabricated, model: Bielik-11B}
    by: gate
    rows: [[ngram_cv, 0.786]]
