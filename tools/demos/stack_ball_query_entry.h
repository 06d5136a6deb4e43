// An entry for the operator's header. Earlier versions of its class take only int32 counts, and have their own TPipe.
template <template <class, class> class Operator, class T, class Count> Operator<T, Count>* Instance();
template <template <class> class Operator, class T, class Count> Operator<T>* Instance();

template <class T, class Count>
__global__ __aicore__ void stack_ball_query(GM_ADDR xyz, GM_ADDR center_xyz, GM_ADDR xyz_batch_cnt,
                                            GM_ADDR center_xyz_batch_cnt, GM_ADDR idx, StackBallQueryTilingData tiling)
{
    using Operator = std::remove_pointer_t<decltype(Instance<KernelStackBallQuery, T, Count>())>;
    auto run = [&](Operator&& op) {
        op.Init(xyz, center_xyz, xyz_batch_cnt, center_xyz_batch_cnt, idx, tiling);
        op.Process();
    };
    if constexpr (std::is_constructible_v<Operator, AscendC::TPipe*>) {
        AscendC::TPipe pipe;
        run(Operator(&pipe));
    } else {
        run(Operator());
    }
}
