"""Every tuned number of the matcher, with its unit and its reason.

Terms used below:

- A *cell* is one of the 48 tiles of a band-passed 64x36 grid (see `video/grids.py`).
- *Energy* is the mean square of a cell, in squared grey levels.
- *Agreement* is a normalised correlation, from -1 to 1.
- *Similarity* is a frame's texture-weighted mean of squared agreement: 0.08 by chance, 1 at most.
- *Motion seconds* are seconds of video, each weighted from 0 to 1 by how much motion it has.
- A *residual* is the mean squared difference of two grids whose cells have unit energy.
- A *gain* is the natural logarithm of the ratio of two residuals.
- *Distance* is between the shapes of two spectra, from 0 to 1.4. A processed copy has 0.05 to 0.2.
- *Deficit* is the share of the reference's amplitude that a copy lacks. Added sound causes none.
- The *foreground* is the loud part of a reference, which in an advert is its voice.

Numbers inside compiled kernels are named beside the kernels, because Numba's cache is not
invalidated by a change to this file.
"""

# All media

MAX_CONCURRENT_TRACKS = 12
"""Confirmed tracks of one medium in one source. Bounds the cost of tracking."""

# Video: cell comparison and homography refinement

HALF_WEIGHT_TEXTURE_ENERGY = 4.0
"""Energy of a cell that has weight 0.5. Flat cells agree or disagree only by noise."""
MIN_HOMOGRAPHY_DEPTH_RATIO = 0.2
"""Projective divisor at any corner, over that at the origin. Lower values fold the image."""
MAX_CORNER_COORDINATE = 10
"""Screen widths or heights from the origin to a corner of the projected reference."""
MIN_PROJECTED_AREA, MAX_PROJECTED_AREA = 0.005, 25
"""Area of the projected reference, in screens. Nothing outside this range can be verified."""
MAX_PIXELS_PER_GRID_SAMPLE = 3.2
"""Source pixels per grid pixel above which an image is halved before warping, against aliasing."""
MIN_REFINEMENT_GAIN = 0.002
"""Similarity that a Gauss-Newton iteration must add for refinement to continue."""
MIN_TRACKING_REFINEMENT_GAIN = 0.01
"""The same while tracking. It is higher so that noise does not move a correct homography."""
REFINEMENT_WEIGHT_FLOOR = 0.02
"""Added to a cell's squared agreement, so that misaligned cells still contribute to the fit."""
REFINEMENT_STEP_FACTOR = 1.3
"""Multiplier of each Gauss-Newton step, so that fewer iterations are needed."""

# Video: initial alignment

ALIGNMENT_WINDOW_SECONDS = 0.9
"""Video on each side of a sampled frame that determines the offset and the speed."""
SPARSE_ALIGNMENT_WINDOW_SECONDS = 3 * ALIGNMENT_WINDOW_SECONDS
"""The same where the normal window holds fewer than two frames, and so no motion."""
FRAME_SEARCH_RADIUS_FRAMES, FRAME_SEARCH_STRIDE_FRAMES = 30, 2
"""Reference frames compared with a sampled frame, since a hypothesis's offset is approximate."""
FRAME_REFINEMENT_ITERATIONS = 3, 5
"""Gauss-Newton iterations of each pass. A better homography can select a better frame."""
MIN_FRAME_SIMILARITY = 0.2
"""Similarity that a sampled frame needs before the costly window alignment runs."""
MIN_FIRST_PASS_SIMILARITY = 0.6 * MIN_FRAME_SIMILARITY
"""Similarity below which the second pass is skipped, to reject wrong hypotheses cheaply."""
MASK_SEARCH_RADIUS_FRAMES, MASK_SEARCH_STRIDE_FRAMES = 48, 4
"""Reference frames in which a cell may agree. At a wrong offset, moving cells disagree."""
MIN_ALIGNMENT_CELL_AGREEMENT = 0.45
"""Agreement with any of those frames that admits a cell to the time search. Overlays lack it."""
NARROW_SEARCH_RADIUS_FRAMES = 12
"""Offsets tried first, which suffice where the sampled frame identifies the reference time."""
WIDE_SEARCH_RADIUS_SECONDS = 20
"""Offsets tried next, because in a static shot every reference frame fits a single frame."""
CONCLUSIVE_MOTION_AGREEMENT = 0.7
"""Motion agreement that ends the search for other offsets and homographies."""
JOINT_SEARCH_STRIDE_FRAMES, JOINT_SEARCH_STEP_COUNT = 3, 5
"""Offsets in each direction at which the homography is refitted. In a pan, the two trade off."""
JOINT_SEARCH_RADIUS_FRAMES = 2
"""Offsets tried around each of those, which covers the stride."""
JOINT_SEARCH_ITERATIONS = 3
"""Gauss-Newton iterations of each refit, which starts from the adjacent offset's homography."""
MIN_CORNER_DISPLACEMENT = 0.004
"""Screen share by which a refit must move a corner to be worth another time search."""
CANDIDATE_SPEEDS = (1.0, 0.9, 1.1, 0.8, 1.25)
"""Reference seconds per source second. The first is the prior: most copies run at speed 1."""
WIDE_CANDIDATE_SPEEDS = (0.5, 0.6, 0.7, 1.4, 1.55, 1.75, 2.0)
"""The speeds that the wide search range adds. Tracking fits those between them."""
WIDE_SPEED_PENALTY = 0.1
"""Fit subtracted for those speeds, at which similar video has more ways to fit."""
SPEED_CHANGE_PENALTY = 0.05
"""Fit subtracted for any speed except the first, so that a tie selects the prior."""
OFFSET_CHANGE_PENALTY = 0.006
"""Fit subtracted per unit of log(1 + shift in frames), so that a tie keeps the offset."""
ALIGNMENT_NOISE_ENERGY = 1.0
"""Energy of noise, added to each norm so that flat or static frames do not correlate."""
MOTION_LAG_SECONDS = 0.35
"""Interval between the two frames whose difference is measured as motion."""
MOTION_LAG_TOLERANCE_SECONDS = 0.04
"""By how much that interval may be shorter: one frame at 25 frames per second."""
REFERENCE_START_TOLERANCE_SECONDS = 0.05
"""How far before the reference's start a frame may map and still anchor a track: one frame."""
MIN_LOOP_OFFSET_SECONDS = 1
"""Offset into the reference from which a track is also tried at the reference's start."""
LOOP_START_MARGIN_SECONDS = 0.1
"""Video after the track's start that this trial omits, since the boundary is approximate."""
LOOP_SEARCH_RADIUS_FRAMES = 5
"""Offsets tried around each of the two alignments, for the same reason."""
LOOP_FIT_TOLERANCE = 0.06
"""Difference between two fits that encoding alone causes. Within it, the start is preferred."""

# Video: time alignment

MIN_SPEED_RATIO, MAX_SPEED_RATIO = 0.77, 1.3
"""Limits of a tracked speed over the nominal one: the range of 0.8 to 1.25, with a margin."""
MIN_VIDEO_SPEED, MAX_VIDEO_SPEED = 0.45, 2.2
"""Limits of a copy's speed at confirmation: the wide range of 0.5 to 2, with a margin."""
MIN_FITTED_SPEED = 0.1
"""Keeps a time alignment invertible where the offsets are noise."""
TIMING_JITTER_SECONDS = 0.03
"""Error of one measured offset. A smaller drift is not evidence of a speed other than 1."""
INITIAL_FIT_RADIUS_SECONDS = 0.5
"""Distance from the anchor of the two points that represent the initial alignment in a fit."""
MIN_INITIAL_FIT_WEIGHT = 0.02
"""Weight of those points when there was no motion. Keeps the fit defined."""
LOCAL_FIT_TIME_CONSTANT_SECONDS = 2.0
"""Decay time of the fit that predicts the next frames, so that it adapts to dropped frames."""
TRACKING_SEARCH_RADIUS_FRAMES = 4
"""Offsets tried around the predicted one for each block."""
MIN_TIMING_MOTION_AGREEMENT = 0.25
"""Motion agreement that a block needs to update the fits. Static video has no offset."""
MAX_BOUNDARY_FIT_ERROR_SECONDS = 0.5
"""Distance from the global fit beyond which a boundary uses the local one, as after frame loss."""

# Video: measurement of a block of frames

NEAREST_FRAME_WEIGHTS = (0.98, 0.995, 1, 0.995, 0.98)
"""Priors of the reference frames around the predicted one. Rate conversion displaces frames."""
MIN_MATCHING_CELL_AGREEMENT, MIN_MATCHING_CELL_WEIGHT = 0.4, 0.15
"""Mean agreement and accumulated weight above which a cell is known to show the reference."""
MAX_OCCLUDED_CELL_AGREEMENT, MIN_OCCLUDED_CELL_WEIGHT = 0.25, 0.3
"""Mean agreement below which, and accumulated weight above which, a cell is under an overlay."""
MIN_CLEAR_CELL_AGREEMENT = 0.65
"""Mean agreement above which a cell contains not even the edge of an overlay."""
CELL_HISTORY_DECAY = 0.4
"""Share of a fully textured cell's history dropped per block, since overlays are temporary."""
MOTION_NOISE_ENERGY = 0.7
"""Energy of a frame difference that is noise and not motion."""
HALF_WEIGHT_MOTION_ENERGY = 3.0
"""Energy of a frame difference that has weight 0.5."""
MOTION_CODING_ENERGY = 4.0
"""Energy by which two encodings of the same motion differ. It lowers the expected agreement."""
STRONG_MOTION_ENERGY = 2 * HALF_WEIGHT_MOTION_ENERGY
"""Energy of a frame difference that is certainly motion."""
CAMERA_SHAKE_ENERGY_SHARE = 0.25
"""Share of a cell's texture energy that camera shake can add to its frame difference."""
QUERY_ONLY_MOTION_WEIGHT = 0.7
"""Weight of motion in the source alone, which is evidence against a copy but may be an overlay."""
PEAK_MOTION_DAMPING = 0.1
"""Share of the strongest cell's motion energy that raises the half-weight energy of all cells."""
FULL_MOTION_CELL_COUNT = 2
"""Strongly moving cells that give a frame the full motion weight, as a presenter's face does."""
MAX_FROZEN_ENERGY_RATIO = 0.02
"""Source motion energy over reference motion energy below which a cell is frozen."""
MIN_FROZEN_CELL_SHARE = 0.8
"""Share of the moving cells that must be frozen for the frame to be a repeat."""

# Video: decisions on frames and boundaries

BLOCK_SECONDS = 0.5
"""Video measured at once. The homography and the offset are refitted once per block."""
MAX_BLOCK_SECONDS = BLOCK_SECONDS + 0.1
"""Longest block of consecutive frames. The margin avoids a remainder of a single frame."""
MAX_SPARSE_BLOCK_FRAMES = 6
"""Widely spaced frames that share a block once the copy is certain, to save refits."""
MIN_FRAME_AGREEMENT = 0.4
"""Weighted mean agreement of the matching cells above which a frame matches."""
FRAME_AGREEMENT_PRIOR_WEIGHT = 0.5
"""Cell weight added to that mean's denominator, so that a nearly flat frame does not match."""
MIN_UNOCCLUDED_SIMILARITY = 0.25
"""Similarity of all unoccluded cells above which a frame also matches, as after a cut."""
MAX_BLANK_QUERY_CELL_SHARE, MAX_BLANK_REFERENCE_CELL_SHARE = 0.2, 0.25
"""Textured share of the matching cells up to which a frame is blank. Two blank frames match."""
MAX_FRAME_MOTION_SECONDS = 0.4
"""Most time that one frame's motion represents, so that sparse frames are not overweighted."""
MIN_BLOCK_VETO_MOTION_SECONDS, MAX_BLOCK_VETO_SCORE = 0.2, 0.25
"""A block with more expected motion and a lower score is a mismatch, however similar its frames."""
MAX_MISMATCH_SECONDS = 1.3
"""Time for which other video may replace a copy before the track ends."""
MAX_PAUSE_SECONDS = 4.0
"""Time for which black, a freeze or missing frames may replace a copy before the track ends."""
MAX_FRAME_INTERVAL_SECONDS = 2 * MAX_MISMATCH_SECONDS
"""Longest interval that a matching frame bridges. It exceeds a key-frame interval of 2.2 s."""
BOUNDARY_TOLERANCE_SECONDS = 0.3
"""Gap after a boundary that is treated as part of the copy: a few frames."""
MAX_BOUNDARY_INTERPOLATION_SECONDS = 1.0
"""Longest interval between a match and a mismatch whose midpoint is taken as the boundary."""

# Video: decisions on tracks

MIN_MOTION_SCORE = 0.58
"""Observed over expected motion agreement that a copy must exceed. Similar scenes stay below."""
SCORE_PRIOR_MOTION_SECONDS = 0.05
"""Added to the score's denominator, so that a track without motion scores 0."""
CONFIRMATION_MARGIN_SECONDS = 0.25
"""Score above `MIN_MOTION_SCORE`, times motion seconds, that confirms a copy."""
MIN_CONFIRMATION_SECONDS = 1.0
"""Matched video that a confirmation needs, however strong the motion."""
MIN_WIDE_SPEED_REFERENCE_SECONDS = 3.0
"""Matched reference that a speed beyond the broadcast range needs. Any short gesture fits one."""
MIN_VISIBLE_SHARE = 0.25
"""Share of the interior texture that must match: more than a logo, a ticker or side bars have."""
UNIT_SPEED_TOLERANCE = 0.06
"""Deviation from speed 1 that needs no larger margin. It includes 25/24."""
SPEED_CHANGE_MARGIN_FACTOR = 2
"""Multiplier of the margin at other speeds, where similar video has more ways to fit."""
SPEED_CHANGE_EXEMPT_SCORE = 0.85
"""Score above which that multiplier is not applied, since similar video does not reach it."""
CLEAR_COPY_SCORE = 0.8
"""Score above which the alignment is certain."""
CLEAR_COPY_MIN_SECONDS, CLEAR_COPY_MIN_CELLS = 3.0, 16
"""Matched video and cells that lower a clear copy's margin. A few cells match any like shape."""
CLEAR_COPY_MARGIN_FACTOR = 0.5
"""Multiplier of the margin for such a copy, so that one with little motion is confirmed."""
MIN_REFUTATION_MOTION_SECONDS, MAX_REFUTATION_SCORE = 1, 0.35
"""A tentative track with more expected motion and a lower score is rejected, to save decoding."""
MAX_DEGRADED_SCORE = 0.75 * MIN_MOTION_SCORE
"""Score below which a confirmed track is reported only as a fragment."""
MIN_FULL_SCREEN_SHARE, MAX_FULL_SCREEN_OCCLUDED_CELLS = 0.8, 2
"""Screen share and occluded cells of a copy that leaves no area for a second copy."""
MIN_KEYFRAME_TRACKING_SCORE = 0.75
"""Score above which a confirmed copy is tracked on key frames only, to save decoding."""
MIN_KEYFRAME_SIMILARITY = 0.55
"""Similarity that a key frame needs for the frames before it to stay undecoded."""
MIN_KEYFRAME_MOTION_SCORE, KEYFRAME_MOTION_TOLERANCE = 0.7, 0.03
"""Share of the expected motion agreement that it needs too, and the allowance for static video."""
HYPOTHESIS_START_TOLERANCE_SECONDS = 0.1
"""How far before a track's start a hypothesis may lie and still duplicate the track."""
MAX_HYPOTHESIS_OFFSET_SECONDS = 1.5
"""Offset difference below which a hypothesis duplicates a track. Votes are that imprecise."""
NEW_TRACK_SECONDS, MIN_NEW_TRACK_MOTION_SECONDS = 1.5, 0.3
"""For how long, and from how much motion, a tentative track suppresses duplicate hypotheses."""

# Video: realignment

REALIGNMENT_SAMPLE_INTERVAL_SECONDS = 0.3
"""Least interval between the matched frames that a track keeps for realignment."""
MAX_REALIGNMENT_SAMPLES = 32
"""Frames that a track keeps. Beyond this, the older ones are thinned."""
MIN_REALIGNMENT_SAMPLES = 3
"""Such frames that must lie inside the reference under another alignment."""
MIN_REALIGNMENT_INTERVAL_SECONDS, REALIGNMENT_INTERVAL_SHARE = 1.0, 0.2
"""Growth of a track between two searches: at least these seconds, and this share of its length."""
MAX_REALIGNED_TRACK_SECONDS = 25.0
"""Length up to which a track is realigned. It is within the packet buffer's 30 s."""
MAX_REALIGNMENT_COUNT = 8
"""Attempts to track one copy again, which bounds the cost."""
REALIGNMENT_SPEED_STEP = 0.015
"""Difference between the speeds that are tried. Tracking refines the best."""
REFIT_STEP_COUNT = 6
"""Offsets in each direction, `JOINT_SEARCH_STRIDE_FRAMES` apart, with their own homography."""
HALF_WEIGHT_PIXEL_VARIANCE, MIN_PIXEL_VARIANCE = 0.1, 0.0002
"""Variance over time of a normalised pixel that has weight 0.5, and that added to every pixel's."""
RESIDUAL_FLOOR = 0.005
"""Added to each residual, so that the ratio of two negligible ones is not evidence."""
MIN_DECISIVE_GAIN = 0.15
"""Mean gain above which another alignment replaces the tracked one."""
MIN_TIE_GAIN = -0.15
"""Mean gain above which speed 1, or the alignment of the audio, fits as well as the tracked one."""
LOOKALIKE_RESIDUAL_RATIO = 1.5
"""A frame with this multiple of a copy's residual is only similar video, and may be dropped."""
MAX_FULL_SCREEN_CORNER_DISTANCE = 0.3
"""Screen share within which the identity homography is tried. In a pan, it trades off with time."""
SAME_TIMING_TOLERANCE_SECONDS = 0.13
"""Difference of three frames, up to which two alignments are the same."""
MIN_REFIT_GAIN = 0.4
"""Mean gain above which a track with the right timing is tracked again, to correct its position."""
MIN_COMPARED_SAMPLES = 2
"""Frames over which a mean residual is taken when two tracks overlap."""
MAX_IGNORED_OVERLAP_SECONDS = 0.04
"""Overlap of one frame between two tracks, which is the precision of their boundaries."""

# Look-back

LOOKBACK_MIN_COPY_SIMILARITY = 0.55
"""Similarity from which an archived frame beyond a track's boundary still belongs to the copy."""
LOOKBACK_FRAME_SEARCH_RADIUS_FRAMES = 20
"""Reference frames compared with such a frame, since an offset from sparse frames is imprecise."""

# Stills

STILL_FINE_SHAPE, STILL_COARSE_SHAPE = (180, 320), (90, 160)
"""Rows and columns of the grids. The coarse one is for a source too blurred for the fine one."""
STILL_REFINEMENT_ITERATIONS = 4
"""Gauss-Newton iterations at each of those sizes. Text must align to within a pixel."""
STILL_EDGE_ENERGY = 60.0
"""Energy of a cell that contains text or a distinct edge."""
MIN_STILL_CELL_AGREEMENT = 0.6
"""Agreement above which such a cell matches."""
MIN_STILL_MATCHING_SHARE, MIN_STILL_MATCHING_CELLS = 0.6, 8
"""Share and count of the reference's edge cells that must match for a conclusive comparison."""
MAX_STILL_DIFFERING_AGREEMENT, MIN_STILL_AGREEMENT_DROP = 0.55, 0.3
"""An edge cell differs below this agreement, if it is also this far below the median."""
MAX_STILL_DIFFERING_CELLS = 1
"""Differing cells attributed to coding noise. More mean different text."""
MIN_STILL_SHARP_AGREEMENT = 0.85
"""Median agreement above which the source is sharp enough for differing cells to be trusted."""
STILL_OVERLAY_HEIGHT_SHARE, STILL_OVERLAY_WIDTH_DIVISOR = 0.17, 4
"""Size of the top corners, and height of the bottom strip, where channels put their overlays."""
STILL_START_TOLERANCE_SECONDS = 0.05
"""How far before a still's start a reference time still belongs to it: one frame."""
STILL_FRAME_SECONDS = 0.05
"""Display time attributed to the last matching frame."""
MAX_UNCHANGED_PIXEL_DIFFERENCE = 20
"""Grey levels. A frame with every pixel closer than this to the verified one needs no warp."""
MAX_STILL_GAP_SECONDS = 1.3
"""Time without a match that ends a still's track, or separates two stills of a reference."""
MAX_MERGED_STILLS = 30
"""Stills on each side that are merged with the matched one. Bounds the cost."""
STILL_BACKWARD_STEP_SECONDS = 1
"""Video decoded at once in the search for a still's start."""
MIN_STILL_SECONDS = 0.8
"""Time on screen that confirms a still."""
STILL_FRAME_DELAY_SECONDS = 3
"""How far the newest decoded frame may lag the source before the lag counts as a gap."""
STILL_DURATION_TOLERANCE_SECONDS = 0.25
"""How much shorter than in the reference a still may be shown and count as complete."""

# Differences in the picture: one frame. A *window* is 9x9 pixels of a band-passed 480x270 image,
# and its *error* is one minus its correlation.

DETAIL_SEARCH_RADIUS_SECONDS = 0.32
"""Reference frames around the expected one that are tried, since the alignment is approximate."""
DETAIL_FRAME_DISTANCE_PENALTY = 0.001
"""Correlation subtracted per frame from the expected one, so that a tie keeps that frame."""
MIN_SAME_PICTURE_CORRELATION = 0.35
"""Coarse correlation below which a frame shows another picture. Overlays leave more."""
MIN_LOCATED_CORRELATION = 0.6
"""Coarse correlation below which the picture is searched for elsewhere on the screen."""
EXACT_CORRELATION = 0.97
"""Coarse correlation from which the homography needs no refinement."""
MAX_FULL_SCREEN_DISTANCE, FULL_SCREEN_CORRELATION_TOLERANCE = 0.06, 0.04
"""A copy within this screen share of full screen is taken to fill it, if that fits as well."""
MAX_PATCH_SHIFT_SHARE, MAX_SHIFTED_PATCHES = 0.0125, 8
"""Share of the width by which a differing area may be displaced, and how many areas are tried."""
MIN_COMPARABLE_PICTURE_WINDOWS = 100
"""Textured windows that a reference frame needs for another picture to be told from it."""
SQUEEZE_SCALES = (0.55, 0.62, 0.69, 0.76, 0.84, 0.92, 1.0)
"""Shares of the screen's width and height at which a squeezed picture is searched for."""
DETAIL_REFINEMENT_ITERATIONS = 3
"""Gauss-Newton iterations for a frame's homography. Optical flow corrects the remainder."""
DETAIL_BLUR_SIGMA_PIXELS = 0.8
"""Blur of both images, against coding noise and subpixel misalignment."""
DETAIL_WINDOW_SHARE = 0.025
"""Side of a window, as a share of the square root of the image's area: most of one digit."""
DETAIL_NOISE_ENERGY = 3.0
"""Energy added to both sides of a correlation, so that two flat windows agree."""
DETAIL_TEXTURE_ENERGY = 12.0
"""Energy from which a window shows whether the source is sharp."""
DETAIL_EDGE_ENERGY = 80.0
"""Energy from which a window has text or a distinct edge, which no encoder removes."""
MAX_MATCHING_DETAIL_ERROR = 0.3
"""Error below which a window has the same content. It then measures contrast and sharpness."""
MIN_CHANGED_DETAIL_ERROR = 0.07
"""Error above which a window of bold text differs. Encoding gives 0.02, and a 6 for an 8 0.3."""
DETAIL_CODING_ENERGY = 18.0
"""Divided by a window's energy, this is added to that error, since faint edges are coded worse."""
DETAIL_NOISE_FACTOR = 2.5
"""Multiple of its frame's typical error that is added too."""
MIN_ADDED_ENERGY_RATIO = 3.0
"""Source energy over reference energy above which a differing window is an addition."""
MAX_FADED_ENERGY_RATIO = 0.5
"""Source energy over reference energy below which a window in motion is blurred, not changed."""
MAX_PREDICTABLE_DETAIL_ERROR = 0.12
"""Error between adjacent reference frames above which a window changes too fast to be judged."""
MIN_MOVING_CHANGED_WINDOWS = 8
"""Differing windows in motion from which optical flow checks whether they can be judged."""
MIN_JUDGED_WINDOWS = 25
"""Windows with detail that a frame needs for a verdict: about one short word."""
LEGIBLE_WINDOW_SHARE, MAX_LEGIBLE_DETAIL_ERROR = 0.5, 0.12
"""A frame is legible if this share of its judged windows has less than this error."""
MIN_DETAIL_SHARPNESS = 0.8
"""Gain of fine detail over that of coarse detail, below which small text is blurred away."""

# Differences in the picture: one airing

DETAIL_SAMPLE_INTERVAL_SECONDS = 0.9
"""Interval between the decoded frames that are compared while none differs. Bounds the cost."""
MIN_DETAIL_GAP_SECONDS = 0.85
"""Interval between two compared frames below which no other is cached in detail."""
MIN_UNSEEN_GRAPHIC_GAP_SECONDS = 1.3
"""Interval from which the reference is checked for a graphic that neither frame shows."""
MAX_DETAIL_GAP_SECONDS = 2.6
"""Longest interval without a compared frame. It exceeds a key-frame interval of 2.2 s."""
MAX_STATIC_DETAIL_ERROR, MIN_UNSEEN_GRAPHIC_WINDOWS = 0.1, 12
"""Such a graphic has this many windows that keep below this error for over half a second."""
DETAIL_BATCH_SECONDS = 4.0
"""Video compared at once, so that each segment of the detail is decoded about once."""
DETAIL_DELAY_SECONDS = 2.3
"""Age from which an open copy's frames are compared: more than a key-frame interval."""
DETAIL_BOUNDARY_MARGIN_SECONDS = 0.25
"""Video omitted at each end of a copy, since boundaries are approximate and channels dissolve."""
MAX_DETAIL_OFFSET_ERROR_SECONDS = 0.3
"""Offset difference below which another track supports a video track's alignment beyond it."""
MAX_RECORDED_HOMOGRAPHIES = 60
"""Homographies kept for a track whose picture moves on the screen: 30 s of steps."""
PATCH_JOIN_WINDOWS = 3, 1
"""Columns and rows by which differing windows are widened, so that a line's words are joined."""
MIN_CHANGED_WINDOWS = 2
"""Changed windows in one line from which it may differ. One digit changes more."""
MIN_DIFFERENCE_SAMPLES = 2
"""Consecutive frames that must show a difference, since damage affects single frames."""
MIN_SAME_CHANGE_CORRELATION = 0.6
"""Correlation of two frames' residuals above which they differ in the same way."""
MAX_PATCH_MOTION_WINDOWS = 3
"""Distance by which a changed graphic may move between two frames and be recognised."""
MIN_LARGE_PATCH_WINDOWS, MIN_LARGE_PATCH_SAMPLES = 40, 3
"""Size and consecutive frames from which a change counts although its content varies."""
DUPLICATE_SAMPLE_INTERVAL_SECONDS = 0.48
"""Interval between the frames of two references that are compared, so that 1 s has two."""
MIN_LEGIBLE_SAMPLE_SHARE = 2 / 3
"""Share of the frames with detail that must be legible for a copy to count as unchanged."""
MAX_CHANGE_ADDED_SHARE, MIN_OVERLAY_ADDED_SHARE = 0.55, 0.2
"""Share of added energy above which a line is an overlay, and from which it may be one."""
OVERLAY_ZONE_TOP, OVERLAY_ZONE_BOTTOM = 0.2, 0.8
"""Heights above and below which channels put logos, tickers and subtitles."""
MIN_TICKER_WIDTH_SHARE = 0.85
"""Width from which such a line in those zones is a ticker."""
MIN_GRAPHIC_ENERGY_RATIO, GRAPHIC_SURROUND_WINDOWS = 3.0, 3
"""In those zones, only detail with this multiple of the energy of the rows around it is judged."""
MAX_OVERLAY_FRAME_SHARE = 0.12
"""Share of a frame's windows that a logo, a ticker and subtitles add edges to."""
MIN_OVERLAY_COVERED_SHARE = 0.6
"""Share of a possible overlay that additions must cover at other times, for it to be one."""
MIN_SAME_PATCH_CORRELATION = 0.75
"""Correlation above which a region has the same content at two times."""
UNCOVERED_WINDOW_SHARE, MAX_UNCOVERED_DETAIL_ERROR = 0.9, 0.05
"""A region aired unchanged in a frame in which this share of it has less than this error."""
ADJACENT_FRAME_DISTANCES_SECONDS = 0.2, 3.0
"""Distances from a copy between which a frame shows what the channel adds to everything."""

# Version resolution

MIN_COMPETING_OVERLAP_SHARE, SUFFICIENT_COMPETING_OVERLAP_SECONDS = 0.6, 3.0
"""Candidates compete if they overlap by this share of the shorter one, or by this many seconds."""
MIN_COMPETING_SCREEN_OVERLAP = 0.4
"""Share of the larger region that both must cover. Below it, both copies can be on screen."""
MAX_VERSION_CORNER_DISTANCE = 0.04
"""Screen share between two homographies' corners below which their windows correspond."""
MAX_VERSION_HISTORY_SECONDS = 20
"""Past video compared with proxies when a pair first competes, within the packet buffer's 30 s."""
VERSION_ERROR_FACTOR = 2
"""Multiple of the better version's error, or of its losing windows, that the other must exceed."""
VERSION_VOTE_SECONDS = 0.9
"""Time that the vote of two consecutive frames represents."""
AUDIO_VERSION_LEAD_WEIGHT = 2.4
"""Weight of audio that matches only one version, so that one word (0.25 s) selects it."""
MIN_VERSION_LEAD_SECONDS = 0.6
"""Net seconds of such votes that select a version: two frames, since one may be an error."""
VERSION_MARGIN_SECONDS, VERSION_MARGIN_SHARE = 0.7, 0.02
"""Difference in matched time that selects a version: boundary error, plus a share of the length."""
MAX_VERSION_MARGIN_LENGTH_SECONDS = 60
"""Length beyond which that margin stops growing, so that long versions are distinguished too."""
DECISIVE_VERSION_MARGIN_FACTOR = 3
"""Multiple of that margin at which matched video takes precedence over the pixel comparison."""
MIN_VERSION_SCORE_DIFFERENCE = 0.1
"""Score difference that selects a version when nothing else does. Encoding causes smaller ones."""

# Voting

VOTE_MISS_PENALTY = 0.1
"""Votes subtracted from a run for each `VOTE_CHUNK_SECONDS` without a neighbour, as in P-VCD."""
VOTE_CHUNK_SECONDS = 0.5
"""Duration of source that counts as one miss."""
VOTE_OFFSET_TOLERANCE_SECONDS = 0.6
"""Largest error between a neighbour's reference time and the one that its run predicts."""
VOTE_MAX_GAP_SECONDS = 10.0
"""Time without a neighbour after which a run is dropped, whatever its votes."""
VOTE_MAX_SPEED_ERROR = 0.25
"""Offset drift allowed per second, because a copy may run at 0.8 to 1.25 times its speed."""
VOTE_MAX_DRIFT_INTERVAL_SECONDS = 2.0
"""Longest interval over which that drift accumulates, so that old runs do not accept any offset."""

# Scheduling of verification

VERIFICATION_LOOKAHEAD_SECONDS = 0.6
"""Video required after a hypothesis's midpoint, because motion is measured on both sides of it."""
MAX_VERIFICATIONS_PER_STEP = 5
"""Hypotheses verified in one step, which bounds the step's cost."""
BACKOFF_BASE_SECONDS = 0.6
"""Delay before a reference is verified again, before `BACKOFF_MULTIPLIER` is applied."""
BACKOFF_MULTIPLIER = 1.5
"""Factor on that delay for each attempt, so that repeated failures cost less."""
MAX_BACKOFF_EXPONENT = 20
"""Attempts after which the delay, long past its limits, stops growing, so that it is finite."""
MAX_BACKOFF_SECONDS = 3.0
"""Longest delay between attempts, so that a short copy is still verified."""
MAX_BACKOFF_WHILE_TRACKING_SECONDS = 6.0
"""The same while a confirmed track covers the hypothesis's time, where another copy is unlikely."""
BACKOFF_BYPASS_PRIORITY_GAIN = 0.25
"""Gain in priority (votes) over the last attempt at which a hypothesis skips the delay."""
ATTEMPT_PRIORITY_PENALTY = 0.2
"""Priority (votes) lost per earlier attempt, so that failing references do not starve new ones."""
MATCHER_RETENTION_SECONDS = 10.0
"""Time for which ended tracks and attempts are kept, to suppress late hypotheses about them."""

# Audio alignment. Evidence is agreeing less disagreeing bits, less a penalty for chance; a clean
# copy gains about 400 per second. A row is 32 ms of a reference.

AUDIO_MIN_SEED_EVIDENCE = 100.0
"""Evidence from which an alignment is started."""
AUDIO_MIN_REACQUISITION_EVIDENCE = 150.0
"""Evidence above which a lost alignment is resumed."""
AUDIO_SEED_PROBE_SECONDS = 2.0
"""Duration of source that is searched for within one reference."""
AUDIO_REACQUISITION_PROBE_SECONDS = 1.2
"""The same for a lost alignment. It is shorter than the mismatch that loses one."""
AUDIO_OFFSET_TOLERANCE_SECONDS = 0.5
"""Largest offset error of a hypothesis, or of a copy's lip sync."""
AUDIO_MAX_SLIP_ROWS = 8
"""Largest shift of a copy by lost or repeated packets."""
AUDIO_FULL_CREDIT = 80.0
"""Evidence that shows a copy to continue after a mismatch, and the cap on accumulated credit."""
AUDIO_MIN_CREDIT = 20.0
"""Evidence below which recent rows neither postpone a loss nor correct the timing."""
AUDIO_MAX_MISMATCH_SECONDS = 1.5
"""Consecutive mismatch that loses an alignment. It doubles while `AUDIO_MIN_CREDIT` is held."""
AUDIO_REFERENCE_SILENCE_DROP_DB = 18
"""Drop below the seed's mean level at which a reference row is a pause, which cannot agree."""
AUDIO_QUERY_SILENCE_DROP_DB = 10
"""Drop below the seed's mean level at which a query frame is silent."""
AUDIO_PAUSE_MISMATCH_WEIGHT = 0.3
"""Mismatched rows counted for a reference's pause in which the query is not silent."""
AUDIO_TIMING_GAIN_FRAMES_PER_BIT = 0.015
"""Timing correction per bit by which the next frame agrees better than the previous one."""
AUDIO_EDGE_SNAP_ROWS = 3.0
"""Rows at a reference's end that adjacent audio corrupts. It is one less at a source's end."""
AUDIO_EDGE_SEARCH_ROWS = 20
"""Rows inside the last agreeing row that are searched for the exact boundary."""
AUDIO_EDGE_OVERSHOOT_ROWS = 2
"""Rows outside the last agreeing row that are searched for the exact boundary."""
AUDIO_MAX_UNDESCRIBED_TAIL_SECONDS = 1.0
"""Reference beyond its last row that a copy is extended over. More means video without audio."""
AUDIO_MAX_LINE_FIT_ROWS = 256
"""Rows sampled for the time alignment, which bounds the cost for a long copy."""
AUDIO_MIN_ROW_WEIGHT_BITS = 0.01
"""Weight of a disagreeing row in an average by agreement, so that the weights never sum to 0."""
AUDIO_MIN_SPEED_FIT_DEVIATION_SECONDS = 0.5
"""Standard deviation of the agreeing rows' times below which the speed is not estimated."""
AUDIO_MAX_STANDARD_SPEED_ERROR_FRAMES = 0.7
"""Timing error at one standard deviation below which the nearest standard speed is preferred."""
AUDIO_MATCHED_ROW_CHANCE_FACTOR = 2
"""Multiple of the chance penalty that a row's agreement must exceed to count as matched."""

# Audio with a missing layer, such as a music bed without its voice

AUDIO_LAYER_CHECK_MAX_SCORE = 0.7
"""Score from which no layer is taken to be missing."""
AUDIO_LAYER_BLOCK_ROWS = 62
"""Rows (2 s) over which a copy's gain is taken to be constant."""
AUDIO_LAYER_MAX_BLOCKS = 30
"""Most recent blocks that are examined, which bounds the cost for a long copy."""
AUDIO_LAYER_GAIN_WEIGHT_EXPONENT = 4
"""Power of a row's agreement that weights its gain, so that the cleanest rows set the block's."""
AUDIO_LAYER_MIN_DROP_DB = 2
"""Drop below the block's gain at which a disagreeing row has lost sound, not gained some."""
AUDIO_LAYER_MIN_ROWS_PER_BLOCK = 3
"""Such rows from which a block lacks a layer."""

# Audio decisions

AUDIO_MIN_CONFIRMATION_EVIDENCE = 320
"""Evidence that confirms a track. One speaker saying one word twice reaches up to 200."""
AUDIO_MIN_CONFIRMATION_SCORE = 0.22
"""Score that confirms a track, so that long, faint similarity does not."""
AUDIO_MIN_CONFIRMATION_SECONDS = 1
"""Matched duration that confirms a track."""
AUDIO_MAX_LAG_SECONDS = 3.0
"""Lag of the audio behind the source's time from which it is treated as lost."""
AUDIO_REPEAT_WAIT_SECONDS = 1.5
"""Delay before a copy that began in mid-reference ends, since it may be an earlier repeat."""
AUDIO_REPEAT_SEARCH_GROWTH = 2
"""Factor by which a track grows between searches for repeats, which keeps their cost linear."""
AUDIO_MAX_REPEAT_SEEDS = 24
"""Positions in repetitive music that are tried."""
AUDIO_MIN_REPEAT_DISTANCE_ROWS = 4
"""Distance from the current alignment within which a seed is the same position."""
AUDIO_MIN_REPEAT_EVIDENCE_RATIO = 0.6
"""Fraction of the best seed's evidence above which another seed is extended."""
AUDIO_TIE_EVIDENCE_RATIOS = 0.8, 1.25
"""Range of the ratio of two alignments' evidence in which matched duration decides instead."""
AUDIO_TIE_MARGIN_SECONDS = 0.15
"""Additional matched duration that replaces an alignment in a tie."""
AUDIO_TIE_MARGIN_FRACTION = 0.02
"""Growth of that margin per matched second."""
AUDIO_REFERENCE_START_BONUS_MARGINS = 2
"""Margins credited for beginning at the reference's start, where most copies begin."""
AUDIO_DECISIVE_EVIDENCE_PER_SECOND = 300
"""Rate that no other position in the reference can far exceed, so that none is verified."""
AUDIO_TAKEOVER_EVIDENCE_RATIO = 1.4
"""Factor by which another alignment must exceed a track's evidence to take over its end."""
AUDIO_TAKEOVER_EVIDENCE_MARGIN = 40
"""Evidence required on top of that factor, so that a few rows cannot decide."""
AUDIO_MIN_TRUNCATED_SECONDS = 1
"""Duration that a takeover must leave. Otherwise the whole track is probably misplaced."""

# Audio alignment: ends that other sound masks

AUDIO_FAINT_END_RANGE_SECONDS = 0.3, 5.0
"""Unmatched duration at a reference's start or end that is tested as a whole for a faint match."""
AUDIO_FAINT_MATCH_DEVIATIONS = 4.5, 3.0
"""Agreement over the root of the reliable bits, in all of it and its outer half. Chance gives 2."""

# Audio alignment: another pitch or tempo

AUDIO_SAME_PITCH_SEMITONES, AUDIO_SAME_SPEED_FRACTION = 0.2, 0.03
"""Differences within which two playbacks are the same: the errors of a hypothesis."""
AUDIO_SEED_SPEED_FACTORS = 1.0, 0.985, 1.015, 0.97, 1.03
"""Multiples of a hypothesis's speed at which a seed is searched for."""
AUDIO_PLAYBACK_CHANGE_RATIO, AUDIO_PLAYBACK_CHANGE_MIN_OVERLAP = 1.15, 0.7
"""Factor on a track's evidence, and share of its span, that another playback must exceed."""

# Audio detail: time alignment

AUDIO_DETAIL_LAGS_PER_ROW = 4
"""Query spectra per reference row, which gives a timing error of at most 4 ms."""
AUDIO_DETAIL_TRACKED_RADIUS_SECONDS = 0.3
"""Offsets tried around an audio track's alignment, for lost packets and time compression."""
AUDIO_DETAIL_UNTRACKED_RADIUS_SECONDS = 1.2
"""Offsets tried around a video track's alignment, since audio may be out of step."""
AUDIO_DETAIL_LAG_PENALTY = 0.06
"""Correlation that a change of offset costs per lag, so that other words cannot be fitted."""
AUDIO_DETAIL_DYNAMIC_RANGE_DB = 30
"""Range below a spectrum's peak that is aligned. Weaker bands hold coding noise."""
AUDIO_DETAIL_MIN_PITCH_SHIFT = 0.004
"""Deviation from speed 1 above which the pitch may have changed with the speed."""
AUDIO_DETAIL_BOUNDARY_MARGIN_SECONDS = 0.15
"""Audio omitted at each end of a track, since boundaries are approximate."""
AUDIO_DETAIL_MAX_GAP_DRIFT_SECONDS = 0.6
"""Difference of two audio tracks' offsets below which the audio between them is compared."""

# Audio detail: measurement

AUDIO_DETAIL_WINDOW_ROWS = 13
"""Rows (0.4 s) over which measurements are averaged: one short word."""
AUDIO_DETAIL_MIN_WINDOW_WEIGHT = 0.6
"""Least denominator of that average, so that a few audible rows in a pause do not decide."""
AUDIO_DETAIL_EQUALIZER_ITERATIONS = 2
"""Alternating estimates of each row's gain and each band's."""
AUDIO_DETAIL_SIMILARITY_EXPONENT = 4
"""Power of a row's correlation that weights it in those, so that changed rows do not count."""
AUDIO_DETAIL_PASSBAND_PERCENTILE, AUDIO_DETAIL_PASSBAND_DB = 75, 6
"""Bands whose gain is this far below this percentile of all bands' lose weight, as filtered."""
AUDIO_DETAIL_WHITENING_SHARE = 0.5
"""Share of the reference's mean spectrum that is divided out, so that bass does not dominate."""
AUDIO_DETAIL_MULTIBAND_SIGMAS = 4.0, 0.5
"""Bands and rows over which the gain of a multiband compressor is taken to be smooth."""
AUDIO_DETAIL_MAX_MULTIBAND_GAIN_DB = 7
"""Largest such gain, relative to the row's."""
AUDIO_DETAIL_MAX_COMPRESSION_DB = 6
"""Attenuation of a row, relative to the airing's gain, that is not a deficit."""
AUDIO_DETAIL_DEFICIT_TOLERANCE_DB = 3
"""Further attenuation of a band that is not a deficit. Echo and added sound cancel some."""
AUDIO_FOREGROUND_PERCENTILE, AUDIO_FOREGROUND_RANGE_DB = 80, 6
"""The foreground is within this range of this percentile of a reference's levels."""
AUDIO_DISTANCE_WEIGHT_RANGE_DB = 25, 15
"""Levels below that percentile at which a row's distance has weight 0 and 1."""
AUDIO_DEFICIT_WEIGHT_RANGE_DB = 18, 8
"""The same for its deficit, since a noise gate removes quiet sound."""
AUDIO_MUTED_DROP_DB, AUDIO_DROPOUT_DROP_DB = 45, 20
"""A row is silent this far below the reference's level, or this far below the airing's gain."""
AUDIO_MAX_NOISE_CORRELATION = 0.35
"""Correlation below which a row with the smaller drop is the noise floor, not a quiet copy."""

# Audio detail: decisions

AUDIO_MIN_CHANGED_DISTANCE = 0.25
"""Distance of a difference. Processed copies reach 0.18, and one other word at least 0.36."""
AUDIO_MIN_CHANGED_DEFICIT, AUDIO_DEFICIT_PER_DISTANCE = 0.04, 0.55
"""Deficit that shows replaced sound, and its growth with the copy's median distance."""
AUDIO_SEED_RADIUS_ROWS = 24
"""Rows (0.8 s) around such a deficit in which a large distance belongs to the same difference."""
AUDIO_MIN_DIFFERENCE_ROWS = 4
"""Rows for which the distance must stay large. One other word gives about 10."""
AUDIO_MAX_CLEAN_DISTANCE = 0.12
"""Median distance up to which loud added sound is a difference and not noise of the channel."""
AUDIO_MAX_CONCLUSIVE_DISTANCE = 0.22
"""Median distance above which the copy is too damaged to be called unchanged."""
AUDIO_MIN_MASKING_DISTANCE = 0.4
"""Distance in the foreground at which added sound could hide another word. Echo gives 0.32."""
AUDIO_CHANNEL_SHARE_STEP = 0.1
"""Share of a reference by which a half of dual mono may have less sound than the mix."""
AUDIO_MAX_BASELINE_DISTANCE = 0.3
"""Median distance beyond which the required deficit stops growing."""
AUDIO_ADDED_SOUND_RANGE_DB, AUDIO_ADDED_SOUND_RISE_DB = 20, 15
"""Added sound is loud within this range of the foreground, and this far above steady noise."""
AUDIO_MAX_UNDECODED_SECONDS = 0.3
"""Audio that may be lost from a copy that is called unchanged: less than one word."""
AUDIO_PRESENTER_SECONDS = 1.1
"""Duration at each end of a reference over which a presenter may speak, or a channel fade."""
AUDIO_DIFFERENCE_MERGE_SECONDS = 1.0
"""Gap up to which two differences are one, as with a pause between words."""
AUDIO_MIN_MISSING_SHARE = 0.7
"""Silent share of a difference's audible rows from which it is `missing` and not `changed`."""
AUDIO_VERSION_DISTANCE_RATIO = 1.5
"""Ratio of two versions' distances from which a row votes for the nearer one."""
AUDIO_MIN_VERSION_DURATION_RATIO = 0.5
"""Ratio of two copies' durations below which they are not compared in detail, to save the cost."""
AUDIO_VERSION_BOUNDARY_SECONDS = 0.7
"""Duration by which one version's copy may exceed the other's through boundary errors."""

# Audio without detail, compared by fingerprint bits

AUDIO_COARSE_WINDOW_ROWS = 25
"""Rows (0.8 s) over which the agreement of bits is averaged."""
AUDIO_COARSE_CLEAN_PERCENTILE, AUDIO_COARSE_MIN_CLEAN_SCORE = 85, 0.6
"""A copy is clean enough to show a change if this percentile of its windows has this score."""
AUDIO_COARSE_CHANGED_RATIO = 0.35
"""Share of that percentile below which a window is changed."""
AUDIO_COARSE_MIN_UNCHANGED_SCORE = 0.4
"""Score from which a window counts as unchanged, and so as particular to the reference."""

# Shared audio

AUDIO_MAX_CHANGED_FOREGROUND_SHARE = 0.5
"""Changed share of the compared foreground above which the copy is another advert."""
AUDIO_SUSPECT_CHANGE_RATIO = 0.2
"""Changed over unchanged foreground above which the unmatched foreground counts as changed too."""
AUDIO_MIN_PARTICULAR_SECONDS = 2.6
"""Unchanged audio that an incomplete copy needs: more than a shared phrase."""
AUDIO_MIN_PARTICULAR_FOREGROUND_SECONDS, AUDIO_SUFFICIENT_FOREGROUND_SHARE = 2.0, 0.5
"""Unchanged foreground that it needs, or this share of all, so that a music bed is not enough."""

# Airing candidates

MAX_GAP_SECONDS = 4.0
"""Duration of a copy that may be missing from one airing."""
MAX_SLIDE_SHOW_GAP_SECONDS = 10.0
"""The same for a slide show, because a slide is matched or missed as a whole."""
MAX_INSERTION_SECONDS = 2.5
"""Duration of black or frozen video that may be inserted into one airing."""
SAME_AIRING_OFFSET_TOLERANCE_SECONDS = 0.6
"""Difference in offset below which two tracks are on one alignment."""
SAME_AIRING_MIN_OVERLAP_FRACTION = 0.5
"""Overlap, of the shorter track, above which tracks of different kinds join at any offset."""
RESUMPTION_TOLERANCE_SECONDS = 0.4
"""Error of two tracks' boundaries, in source and reference, on either side of an insertion."""
MAX_SLIDE_FADE_SECONDS = 1.3
"""Duration of a fade between two slides, which belongs to neither but counts as covered."""
MAX_SLIDE_SHOW_LEAD_SECONDS = 2
"""Duration before the first slide, or after the last, that coverage ignores."""
MIN_UNEXCLUDED_SECONDS = 1
"""Duration outside the reference's excluded intervals that an airing needs to be reported."""
MAX_IGNORED_ROTATION_DEGREES = 1
"""Rotation that is reported as 0, being within the error of a homography."""

# Airing lifecycle

MAX_PARTIAL_CHANGED_SHARE = 0.5
"""Share of other audio above which an incomplete match may be another clip with shared footage."""
MAX_SHARED_SHOT_SECONDS = 8.0
"""Duration below which such a match is another clip even if its picture is unchanged."""
END_DELAY_SECONDS = 2.5
"""Delay between a copy's end and its `end` event, in which a better reference may be found."""
UPDATE_INTERVAL_SECONDS = 10.0
"""Growth of an airing that causes an `update` event."""
ENDED_AIRING_RETENTION_SECONDS = 40.0
"""Time for which an ended airing suppresses late candidates for its interval."""
DUPLICATE_MIN_OVERLAP_FRACTION = 0.6
"""Fraction of a candidate, within an ended airing, above which it is suppressed."""
MAX_INTERVENING_SECONDS = 1
"""Duration of another part of the same reference, in a gap, above which the gap is not bridged."""

# Baseline matcher, which verifies nothing

BASELINE_MIN_TRACKED_VOTE_RATIO = 0.1
"""Fraction of its method's median votes from which a run is tracked."""
BASELINE_MIN_REPORTED_SCORE = 0.5
"""Fused score, in median matches, from which a track is reported."""
BASELINE_OFFSET_TOLERANCE_SECONDS = 1.5
"""Difference in offset below which the matches of two methods are one copy."""
BASELINE_SUPPRESSION_OVERLAP_FRACTION = 0.5
"""Fraction of a track, overlapped by one with a higher score, above which it is not reported."""
FUSION_AGREEMENT_BONUS = 0.25
"""Score added per unit of F1 overlap between the strongest match and another method's."""
FUSION_MATCH_PADDING_SECONDS = 0.2
"""Duration on either side of a neighbour that it represents."""

# Look-back

LOOKBACK_CANDIDATE_WINDOW_SECONDS = 3.0
"""Interval in which one neighbour per reference is verified."""
LOOKBACK_SIMILARITY_MARGIN = 0.1
"""Difference in similarity below which two neighbours are equally good."""
LOOKBACK_MIN_VIDEO_PRIORITY = 0.3
"""Priority of the weakest video hypothesis, equal to that of the weakest live one."""
LOOKBACK_AUDIO_GUIDED_PRIORITY = 0.5
"""Priority of a video hypothesis that follows from a confirmed audio track."""
LOOKBACK_LOGGED_AIRING_PRIORITY = 1.0
"""Priority of a hypothesis from the log. It is highest, because that airing was verified before."""
LOOKBACK_MIN_LOGGED_AUDIO_SECONDS = 1
"""Duration of a logged airing within a step above which its audio is long enough for a seed."""
LOOKBACK_MIN_AUDIO_OVERLAP_SECONDS = 1
"""Overlap with an airing above which an audio track may set its boundaries."""
LOOKBACK_MAX_OFFSET_ERROR_SECONDS = 0.8
"""Largest offset error of an alignment that was measured on sparse archived frames."""
LOOKBACK_MAX_SPEED_ERROR = 0.035
"""Largest speed error of such an alignment. Within this of 1, the speed is taken to be 1."""
LOOKBACK_AUDIO_EDGE_TOLERANCE_SECONDS = 0.08
"""Distance, of two video frames, by which the audio's boundary may pass an archived frame."""
LOOKBACK_FADE_TOLERANCE_SECONDS = 0.3
"""The same for the reference's boundary, where a fade may leave a frame unmatched."""
