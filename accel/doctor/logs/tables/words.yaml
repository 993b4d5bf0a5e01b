# The vocabulary of failure, for messages that no signature knows. docs/explain.md describes the format.
words:
  # Whether a line tells of a failure at all.
  failure: |-
    raise \w|, line \d+,? in |fail|err(or|no)?\b|exception|fatal|panic|abort|crash|assert|unable|invalid|illegal|unsupported|unimplemented|unrecogni[sz]ed
    |unavailable|unreachable|unexpected|unhandled|unauthori|unhealthy|incompatib|incorrect|insufficient|inconsistent|undefined|unresolved
    |unknown (?!linux)[a-z]|denied|refus|reject|forbidden|timed? ?out\b(?! ?[=:])|killed|died|dead\b|deadlock|terminated|interrupt|stuck|hung\b|lost\b
    |mismatch|missing|exceed|exhaust|overflow|corrupt|malformed|broken|bad\b|wrong|conflict|violation|[a-z]*(?<!de)fault\b|trap\b|oom\b|out of \w
    |too (old|new|large|big|small|many|few|long|low|high)|(can|could|did|does) not|not (a |an |yet |currently |be |been )?(found|support|avail|enough|compat|install|implement|valid|allow|permit|recogni|load|detect|respond|exist|initiali|running|compiled|built|divisible|able)
    |no (such|space|module|route|valid|usable|suitable|compatible|available|supported|longer)|no [\w /-]{1,40} (found|available|detected|loaded|left)
    |must (be|have)|requires?\b|is required|only support|already in use|please (install|upgrade|update|make sure|set|use|check)|back ?off
    |(exit(ed)?|return(ed)?|signal) ?(with )?(code|status|value)? ?[:=(]? ?(-?[1-9]|0x0*[1-9a-f])|result=?(exit|signal|core)
    |错误|錯誤|失败|失敗|异常|无法|無法|不支持|找不到|未找到|不存在|不足|超时|拒绝|崩溃|被占用|缺少|已杀死|已放弃|エラー|오류|실패|fehler|erreur|ошибк|не удалось
    |a problem|should not|is disabled|has no |not (set|have|match|work)|stopped working|hangs?\b|core dump
    |is zero|no devices?\b
  # The program says that it goes on, or the line only counts, lists or advises.
  harmless: |-
    (0|no|zero|without) (error|fail)|(errors?|err|failed|failures?|exception)( \w+)? ?[:=] ?(0\b(?!x)|null|none|false|\[\]|<nil>)|^if\b|\. if\b.*consider
    |fall(s|ing|en)? ?back(?! to cpu)|instead\b(?! of)|skipping|ignor(ing|ed)|using:? default|defaulting|retrying|deprecat|this is (normal|expected)|will be (disabled|used)
    |find image .* locally|to register cu|attention mask|special eo[gstm]|- kv +\d|pip.s dependency|you have .* which is incompatible|-l(aio|cufile)|collect2
    |consecutive updates|accepting this|^-- (looking|performing)|, reserving
    |could not collect|vulnerab|^warnings?\.warn
    |ptrace|generating new private key|abort(ed)? request|interrupted by user|invalid api key
    |4\d\d [\d.]+s id=|error=(disconnected|aborted)
  # The program did some of its work.
  progress: |-
    tok(en)?s? ?(/|per )s|t/s\b|\d ?(it/s|s/it)|200 ok|200 [\d.]+s id=|\| 200 \|.*post|eval time|loss\W+\d|received request|(weights|loading) took|successfully (installed|built)|built target

  # What went wrong.
  missing: |-
    not (be )?(found|find|locate|installed|present|exist|detect|set\b|in path)|(unable|failed) to (find|locate|detect)|no such|missing|no [\w ./+-]{1,50} (found|installed|detected|exists?)
    |(none|no) [\w ]{1,30} (in|at|under) |found no|找不到|未找到|不存在|缺少|未安装|没有
  unloadable: (can not|could not|unable to|failed to|error( while)?|did not) (be )?(load|open|import|dlopen|read|link)|load(ing)? failed|dlopen|无法加载|加载失败
  unavailable: not (be )?(available|usable|enabled|initiali[sz]ed|loaded|accessible)|unavailable|no [\w /-]{1,40} (available|loaded)|no (available|usable|compatible|suitable|valid)|(not|unable to|not able to) use|不可用
  unsupported: |-
    unsupported|unimplemented|not (\w+ ){0,3}(support|implement|compatible|allowed)|incompatible|only (\w+ ){0,3}(support|available|works?|implemented)|supports? only|no longer
    |no [\w -]{0,30}(support|implementation)|supported [\w ]{0,30} (are|is)\b|不支持|不兼容
  refused: (is|are) (currently |still )?not (yet |currently )?(supported|implemented)
  demanded: invalid (value|argument|option|param|choice)|(must|should|can not) (not )?(be|have|pass|use|set|specify|provide)
  unknown: unknown|unrecogni[sz]ed|not (be )?recogni[sz]e|not (a )?(known|registered)|unexpected|unhandled|not handled
  invalid: invalid|not (a )?valid|illegal|incorrect|bad\b|wrong|must (not )?(be|have|use)|should (not )?be|can not be|expected|out of (range|bounds)|validation error|无效
  differs: mismatch|not (\w+ )?match|requires .* match|differ(s|ent)|inconsistent|not equal|not the same|(should|must) (be|have) (the )?same|conflict|but (got|found|the|has|is|was|torch)|!=|不匹配|不一致
  exhausted: |-
    out of (\w+ ){0,2}(memory|space|resources)|oom\b|not enough|not have enough|insufficient|exhaust|(failed|unable|not) to (alloc|reserve|fit)|(can|could|does|will) not (alloc|fit)
    |alloc\w* .{0,50}fail|fail.{0,12}alloc|no (space|memory|room)|too (small|low|little)|but only|low on|more [\w ]{0,20} than|不足|溢出
    |find a \w+ slot|mem buffer != null
  exceeds: |-
    exceed|(larger|greater|longer|bigger|more|higher) than|too (large|long|big|many)|limit\b|must (be <|have less)|overflow|超过|超出
    |less than (\w+ )?(desired|required|requested)
  outdated: |-
    too old|outdated|older than|upgrade|update (your|to|the)|(or|and) (higher|newer|later|above|greater)|at least|minimum|newer|latest version|requires? .{0,40}(>=|version)|too low|版本过低|升级
  needs: requir|needs?\b|must|only\b|at least|minimum
  denied: permission|denied|not permitted|read only file|not writ(e)?able|eacces|eperm|权限|拒绝访问|writable dir
  unauthorised: unauthori[sz]ed|(?<!are )forbidden|(?<![.:\d])40[13]\b|gated|credential|authenticat|log(ged)? ?in\b|(invalid|no|expired) (\w+ )?token\b|token is required|username or password|access to model
  timed_out: timed? ?out|deadline|did not (respond|start|become)|not ready (after|within)|超时
  unreachable: |-
    connect\w* (error|refused|reset|fail|abort|timed|closed)|(not|unable to|failed to) (connect|reach|establish|resolve host)|unreachable|no route|no such host|name resolution|dial tcp
    |i/o timeout|handshake|max retries|(connect|read) time(d )?out|incomplete read|chunked encoding|ssl ?error|network error|无法连接|连接失败
  damaged: corrupt|truncat|incomplete|unexpected(ly)? (reached )?(eof|end)|end of (file|data)|ran out of input|checksum|(hash|digest|sha256) \w* ?(mismatch|fail|not)|malformed|damaged|too short|损坏
  unparsed: (not|unable to|failed to|error) (parse|parsing|decode|deseriali[sz])\w* |expect\w+ value|line 1 column|unpickl|invalid (header|load key|zip)
  busy: in use|already (used|bound|allocated|running|in)|used by|occupied|busy|(an)?other process|(not|unable to|failed to) (bind|listen)|empty port|listen tcp .* bind:|被占用
  indivisible: divisible|multiple of|evenly|not divide|% [\w. ]+ == 0|not aligned with
  lacks: not have|no slot|has no|without a|not allocate any
  unused: not used|unused|not accept
  beyond: out of (range|bounds|vocab)
  together: together|at the same time|mutually|both\b|combin|not compatible with|incompatible with|when using
  unassignable: assign requested address
  built_for: (built|compiled) (and \w+ )?(for|with|against)|abi\b|undefined symbol|rebuild|recompile

  # The device, and what drives it.
  gpu: gpus?\b|cuda\b|cuda\d|xpu|rocm|hip\b|vulkan|sycl|metal\b|mps\b|accelerator|nvidia|devices?\b|显卡
  driver: drivers?\b|nvml|nvrm|libcuda\.|kernel module|驱动
  device_count: |-
    (number of|available|visible|enough|many) (\w+ ){0,2}(gpu|device)s|device (count|ordinal|index|id)|main gpu|(gpu|device) (id|index) \d|slots? \d+ specified|world size .*(gpu|device)|nproc
    |(node has no|allocate any) gpus?|placement group
  memory: memory|vram|mem\b|ram\b|buffers?\b|bytes|[gm]i?b\b|alloc|oom\b|显存|内存
  bytes: memory|bytes|[gm]i?b\b
  host: |-
    (cpu|host|system|pinned|virtual|physical) (\w+ )?(memory|buffer|ram|alloc)|ram\b|swap|mmap|m?alloc(ation)? of \d+ bytes|for an array|runtime:|aligned malloc|errno 12|not allocate memory|cgroup|内存
    |mem buffer|paging file
  on_card: vram|(gpu|cuda|device|xpu|hip) (out of )?memory|cuda ?malloc|(cuda|rocm|sycl|vulkan)\d|显存
  kv_cache: kv ?cache|kv buffer|cache blocks|kv pool|memory pool|gpu blocks|mem fraction|memory slot|kv slot
  batch: compute (pp )?buffer|gallocr|graph|prefill|decode|batch|warm ?up|workspace|scratch|activation|profil|pool|sampler
  shared_memory: /dev/shm|shm\b|shared memory|共享内存
  on_chip: hardware limit|smem|shared mem\w* .*(block|kernel|limit)|num stages
  disk: disk|(space|room) (left )?on|storage space|enospc|磁盘
  open_files: too many open files|emfile|file descriptor limit|ulimit -n
  metal: command buffer \d+ failed
  offloaded: offload\w* .*to (the )?disk|disk offload|offload (dir|folder)|dispatched on
  amd_target: gfx ?\d|tensile|amdgpu (target|arch|is)
  amd: amd|rocm|hip\b|hip ?blas|hsa\b|radeon|mi[23]\d\d|rocblas|miopen|rccl|aiter|composable kernel
  amd_driver: kfd|amdgpu (not|driver|module)|amd ?smi|rock module
  hardware_kind: architecture|gpus?\b|devices?\b|arch\b
  vulkan: vulkan|vk::|vk error
  gpu_reset: context (is |was )?lost|(ring|job|fence) \w* ?time(d )?out|gpu (reset|recover)|tdr\b
  processor: elf\b|mach o|aarch64|arm64|x86 64|amd64|win32 application
  os: windows|macos|darwin|linux|win32|operating system|this platform

  # The software.
  library: |-
    lib[\w+-]*\.(so|dylib)|\.so\b|\.dll|dll\b|shared (library|object)|librar(y|ies)|-l\w+|could not find [a-z]+ ?[.(]|指定的模块
    |package configuration file|dev (package|lib)|headers
  c_runtime: glibc|libstdc\+\+|cxxabi|znst|zst\d|zn?k?st\d
  source_file: \w*\.(cu|cuh|hpp)\b
  symbol: (locate|resolve|find) symbol|entry point|procedure could not|symbol (lookup|not found)
  attribute: attribute|keyword argument|positional
  header: \w\.(h|hpp|cuh)\b
  standard_header: fatal error:? (std\w+\.h|[a-z]+):? (file not found|no such)
  package: packages?\b|modules?\b|dependenc|pip3? install|distribution|import error|extra\b
  install: (pip3?|conda|please|to) install|not installed|(have|be|is) (\w+ ){0,2}installed|install (it|them|the)|请安装
  named_package: transformers|(py)?torch|numpy|pydantic|triton|flash ?infer|xformers|tokenizers|accelerate|peft|bitsandbytes|protobuf|ray\b|vllm|sglang|sgl kernel|deep ?speed|huggingface hub|setuptools
  torch_backend: module torch(\. c)? has no attribute (xpu|mps|cuda|npu)
  version: versions?\b|[<>=]= ?\d+\.\d|v?\d+\.\d+\.\d+(?!\.\d)|版本
  python: python ?(version|\d\.\d|3\b|[<>]=)
  extension: extensions?\b|ops\b|custom op|kernels?\b|c\+\+/cuda
  jit_op: torch extensions|ds opt adam|op builder|jit (load|compil)
  own_binary: (llama[ .-]server|runner|backends?|binar(y|ies)|executable|common ops|libllama|libggml|base name)\b
  compiler: compiler|gcc|g\+\+|c\+\+(?![/\d])|cc1|clang|cl(\.exe)?\b|msvc|visual (studio|c)|cxx\b|(?<!\.)cc\b
  build_tool: nmake|cmake (c|cxx) compiler|where ?, cl\b|vcvars|build tools|make program
  command: 'command not found|(sh|bash|zsh): .*not found|not recognized as|executable|launcher|in (your )?\$?path\b|不是内部或外部命令|未找到命令'
  line_ends: '\^m\b|(bash|sh|python3?) r\b|exec \S+\.sh: no such'
  path: files?\b|director(y|ies)|folder|path\b|/\w|文件|路径
  cache: \.cache|cache (dir|folder)
  variable: env(ironment)? ?var|alloc conf|allocator option|环境变量
  flag: (?<![\w-])--[a-z]|arguments?\b|options?\b|flags?\b|参数
  setting: |-
    (?<![\w-])--[a-z]|config|setting|parameter|max (\w+ ){1,3}|batch size|\w=(true|false)|enabled?\b|disabled?\b|utilization|temperature|top [kp]\b|device map|zero ?\d|please (set|use|pass|specify)|argument validation
  assertion: assert|\.c(pp)?:\d+:? fatal error$
  source_error: '\.(c|cc|cpp|h|hpp)(:\d+:\d+|\(\d+(,\d+)?\)): (fatal )?error|undefined reference to|unresolved external'
  fork: fork|spawn\W+(start )?method|daemonic
  defect: |-
    leak detected|should (never|not) (happen|reach|be reached)|unreachable code|is a bug|(please )?report (a|this) (bug|issue)|internal (assert|error)|changed size during|nil pointer|invariant|event loop
    |pickle (local )?object|not (json )?seriali[sz]able|already (registered|borrowed)|meta tensor|inference tensor

  # The model, and the request.
  model: models?\b|checkpoint|weights|gguf|safetensors|\.bin\b|\.pth?\b|config\.json|config format|tokenizer|repo(sitory)?\b|adapter|blob|manifest|snapshot|模型
  tokenizer_file: tokenizer|model proto|json|line 1 column
  repo_name: repo id|model (name|reference|path|id)\b
  family: |-
    architectures?\b(?!.*(sm ?\d|gfx|x86|arm64))|model (type|class|family|arch)|for (causal ?lm|conditional generation)\W* (is|are)|pre tokenizer|rope (scaling|type)|projector|process(ing|or) class|config(uration)? class|hyperparameter
    |(tensor|ggml) type|implementation of|(gemma|qwen|llama|glm|phi|mistral|deepseek) ?v?\d\w* (is|model)|架构
  tensor_name: layers\.\d|blk\.\d|embed tokens|lm head|token embd|language model\.|\.(weight|bias|qweight|scales)\b|state dict|(following|some|loaded|checkpoint) (weight|tensor|key|param)|vocab size|weight (shape|name)|parameters not in|exceeds dimension size
  file_format: magic|format\b|not (a )?gguf|gguf (file|version)|ggml file|ggjt|mlx|onnx|exl[23]
  quantization: quant|awq|gptq|marlin|machete|bits ?and ?bytes|bnb|compressed tensors|[wn]\w?\d+a\d+|(nv|mx)?fp4|fp8|float8|int[48]\b|[48] ?bit|(?<!\.)gguf (quant|is)|wna\d|group size|量化
  attention: attention|attn|head ?(size|dim)|flash ?(infer|mla)|fa[234]\b|xformers|mla\b|sliding window
  flash_attn: flash ?att(n|ention)
  heads: heads?\b(?! ?(dim|size))
  ranks: tensor parallel|tp\b|shard|world size|partition|ranks?\b|gpus\b
  shard_size: size \d+
  feature: lora\b|tools?\b|speculative|pipeline parallel|embeddings?\b|thinking|prefix cach|chunked|multi ?modal|vision|sharded|rerank|beam|guided|structured|logprobs|v[01] engine|offload|sleep mode
  adapter: target modules|lora [ab]\b|base model
  template: (chat|jinja|prompt) ?template|templates?\b|jinja
  remote_code: trust remote code
  prompt: prompt|inputs?\b|requested|sequence length|request\b|输入
  context: tokens|context|length|max model len|n ctx|长度
  dtype: dtypes?\b|scalar ?type|data ?type|(input|weight|bias) type|half\b|b?float(16|32)?\b|bf16|fp16
  operand: tensors?\b|shapes?\b|strides?\b|dim(ension)?s?\b|contiguous|aligned|numel|size\(|check failed|scalar ?type|dtype
  two_devices: same device|different devices|two devices|on (the )?cpu .*(cuda|gpu|xpu)|device meta
  not_finite: nan\b|inf\b|non ?finite|loss scale
  token_id: token ids?\b|vocabulary

  # The network.
  not_there: (error|status|code|response)\W+404
  port: ports?\b|socket|address|listen|端口
  hub: 'hugging ?face|hf\.co|hf mirror|hf hub|modelscope|registry\.|ollama\.(ai|com)|download|pull|cloudflare|offline mode|https|下载|connection aborted|max retries exceeded:'
  local: localhost|127\.0\.0\.1|0\.0\.0\.0|11434|http ?connection pool|api ?connection|ollama (app|server)
  peer: c10d|tcp ?store|rendezvous|master|gloo|[nr]ccl|gcs\b|ray\b|(?<!by )peers?\b|nodes?\b|ranks?\b|ssh
  gloo: gloo|ss family
  peer_closed: (closed|reset) by|timed? ?out
  proxy: proxy|socks|not look like a tls|wrong version number|50[23]\b.*gateway|代理
  certificate: certificate|x509|证书
  resolver: gaierror|getaddrinfo|name or service not known|resolve host ?name|hostname
  startup: start|load|ready|health|launch
  stopped: sigterm|sighup|sigint|signal:? (15|1|2|terminated|interrupt)\b|keyboard interrupt|context canceled|evicted|preempted|exit code:? (143|-15)
  bus_error: bus error|sigbus
  killed: '(?<!was )killed(\W*$| {1,9}[./\w]+ -| by (the )?(oom|signal:? (9|kill)))|: killed|oom ?kill|sigkill|已杀死|被杀死'
