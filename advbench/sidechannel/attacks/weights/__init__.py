"""Recovery of a float32 MLP's weights and biases by correlation power analysis (CPA).

The device computes each neuron as a running sum, `total += input × weight`, then adds the bias.
Its power draw is assumed to be linear in the Hamming weight of each result. CPA predicts that
Hamming weight for a guess of one parameter, and correlates the prediction with each time sample
across the traces. The true guess peaks at the sample where the operation executes, its *point of
interest* (POI). A wrong guess that shares bits with the true result, or with an operand that is
loaded, peaks too: a *ghost peak*. Most of this package separates true peaks from ghost peaks.

`recovery.recover_network` aligns the traces, and then runs these stages on each layer:

1. Seeds (`layer_search`, `operand_search`). CPA of 7-bit mantissa prefixes against all samples
   finds the first product of each neuron. *Extend-and-prune* completes a prefix: append two bits,
   keep the best-correlating guesses, repeat. A candidate counts only if its partial correlation is
   significant, given the operands and its own prefix, which is all that a ghost peak explains.
2. Extension (`neuron_search`). With the running sum known, the next parameter is the only unknown
   of the next addition, whose POI follows shortly. The same search finds it. The bias is the last
   term, with an operand of 1. Where traces are plentiful, a subset is searched first.
3. Scale (`scale_search`). Multiplying a neuron by ±2ᵏ changes no mantissa, so its sign and
   exponent come from a separate CPA over all such scales.
4. Refinement (`refinement`, `points_of_interest`). A linear filter at each POI estimates each
   trace's Hamming weight. Hill climbing on the likelihood of these estimates fixes the last bits
   of each parameter, and decides between fused and separate multiply-add. The odds against the
   neighboring floats are the parameter's confidence.
5. Model check (`model_fit`). A device outside the leakage model also yields ghost peaks, so nothing
   is reported unless one neuron of the first layer confirms the model.
6. Scale ties (`scale_disambiguation`). Correlation ignores a constant offset in Hamming weight, so
   some scales tie. The mean power, compared with that of unambiguous neurons, decides.
7. Next layer (`layer_search`, `activation_search`). The neurons are indexed by the time of their
   POIs. CPA of the candidate activation functions identifies the device's, whose outputs are the
   next layer's operands.

`staged_cpa` is a separate method, that of Park, Lee and Kim (2022), for a single weight.

Notation: N is the number of traces, and a *sample* is an index in time. A *term* indexes a neuron's
parameters, with the bias last. A *z-score* is the significance of a correlation, in standard
deviations under the null hypothesis. Log-likelihoods and log-odds are in nats. An *octave* is a
factor of two, and a *ULP* is the distance between adjacent floats.
"""
