// The tiling struct that the operator's header expects to find.
struct StackBallQueryTilingData {
    int32_t batchSize, totalLengthCenterXyz, totalLengthXyz, totalIdxLength;
    int32_t coreNum, centerXyzPerCore, tailCenterXyzPerCore;
    float maxRadius;
    int32_t sampleNum;
};
