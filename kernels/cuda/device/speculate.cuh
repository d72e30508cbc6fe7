/* Rejection sampling: accepts a draft with probability min(1, target / drafter). */
#ifndef LPSD_CUDA_SPECULATE_CUH
#define LPSD_CUDA_SPECULATE_CUH

#include "kernels/cuda/device/draw.cuh"
#include "kernels/cuda/device/open.cuh"

/* Inlined, its unrolled loop would take registers from the whole kernel. */
NOINLINE uint64_t unit_find(uint64_t total)
{
    return share_unit(total);
}

static INLINE bool position_speculates()
{
    return shared().draft != -1 && array_present(&shared().task.args.draft_probs);
}

/* Weighs the drafter's row and sets Shared::proposal_valid. It overwrites the tiles' maxima, so it
 * comes before row_tile_max. */
static INLINE void proposal_open()
{
    Shared &s = shared();
    const View &view = s.pass.view;
    lpsd_status status = view_tile_max([&] {
        const lpsd_array &probs = s.task.args.draft_probs;
        uint64_t index = (uint64_t)s.output * (s.task.positions - 1) + s.position;
        view_set(array_row(&probs, index), probs.type, probs.cols, true);
        s.proposal_valid = false;
    });
    if (status != LPSD_ROW_OK)
        return;
    weigher_set(1);
    uint64_t total = cut_weigh(KEEP_ALL);
    once([&] {
        s.pass.proposal = {view.logits, view.type, s.pass.weigher, unit_find(total), 0};
        s.proposal_valid =
            !id_in_row(s.draft) || token_key((uint32_t)s.draft, KEEP_ALL) != KEY_NONE;
    });
}

/* For one thread. */
NOINLINE void draft_judge(uint64_t total)
{
    Shared &s = shared();
    s.pass.proposal.target_unit = unit_find(total);
    uint64_t key = id_in_row(s.draft) ? token_key((uint32_t)s.draft, s.cut) : KEY_NONE;
    s.accepted = false;
    if (key == KEY_NONE)
        return;
    uint64_t share = share_of(value_weigh(key_value(key)), s.pass.proposal.target_unit);
    uint64_t proposed = proposal_share(key_id(key));
    s.accepted = draft_accepted(row_random(&s.pass.row, RNG_ACCEPT), share, proposed);
    s.token = key_id(key);
}

/* Sets Shared::token and Shared::accepted. */
static INLINE void speculate()
{
    uint64_t total = cut_weigh(shared().cut);
    once([&] { draft_judge(total); });
    if (!shared().accepted)
        draw(RNG_RESIDUAL);
}

#endif
