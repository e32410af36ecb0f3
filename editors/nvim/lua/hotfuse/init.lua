-- Sets up the language server, the heat highlights and :Hotfuse. See :help hotfuse.
local M = {}

---@class hotfuse.Options
---@field cmd? string[]
---@field settings? table
---@field heat? boolean
---@field hints? boolean
---@field autotune? { goal?: "time"|"memory", budget?: number }

local ROOT_MARKERS = { "hotfuse.toml", "pyproject.toml", ".git" }
local DEFAULTS = { cmd = { "hotfuse", "server" }, heat = true, hints = true, autotune = {} }

--- A function that loads its module only when it is called, which keeps startup quick.
local function lazily(module, name)
  return function(argument)
    require("hotfuse." .. module)[name](argument)
  end
end

--- A function that runs a command of the server, and ignores the result.
local function on_server(command)
  return function()
    require("hotfuse.server").run(command, {})
  end
end

--- Takes back what was applied last. Whatever applies fixes puts its own function here.
M.undo = lazily("tuning", "undo")

local subcommands = {
  apply = lazily("tuning", "apply"),
  autotune = lazily("tuning", "run"),
  cancel = on_server("cancel"),
  compare = lazily("loop", "compare"),
  hotspots = lazily("hotspots", "list"),
  memory = lazily("gauge", "memory"),
  next = lazily("hotspots", "next"),
  onnx = lazily("onnx", "open"),
  previous = lazily("hotspots", "previous"),
  profile = lazily("profile", "pick"),
  record = lazily("loop", "record"),
  report = on_server("showReport"),
  result = lazily("tuning", "show"),
  time = lazily("gauge", "time"),
  tune = lazily("tune", "open"),
  undo = function()
    M.undo()
  end,
  verify = lazily("loop", "verify"),
}

--- Completes the name of a subcommand, and then its argument.
local function complete(lead, line)
  local name = line:match("^%s*%S+%s+(%S+)%s")
  if name and name ~= "hotspots" then
    return vim.fn.getcompletion(lead, "file")
  end
  local words = name and require("hotfuse.hotspots").lists or vim.tbl_keys(subcommands)
  return vim.fn.sort(vim.tbl_filter(function(word)
    return vim.startswith(word, lead)
  end, words))
end

local function dispatch(command)
  local name, argument = command.args:match("^(%S*)%s*(.-)%s*$")
  local run = subcommands[name]
  if not run then
    local message = ("no subcommand %q; see :help :Hotfuse"):format(name)
    require("hotfuse.server").tell(message, vim.log.levels.ERROR)
    return
  end
  run(argument ~= "" and argument or nil)
end

--- The project of a buffer. A library's file belongs to the project that it was opened from, because
--- only that project's profile has its costs.
local function root_of(buffer)
  local path = vim.fs.normalize(vim.api.nvim_buf_get_name(buffer))
  if not path:find("/site%-packages/") and not path:find("/dist%-packages/") then
    return vim.fs.root(buffer, ROOT_MARKERS)
  end
  local opener = vim.lsp.get_clients({ name = "hotfuse", bufnr = vim.fn.bufnr("#") })[1]
    or vim.lsp.get_clients({ name = "hotfuse" })[1]
  if opener then
    return opener.root_dir
  end
  return vim.fs.root(vim.fn.getcwd(), ROOT_MARKERS)
end

---@param options? hotfuse.Options
function M.setup(options)
  options = vim.tbl_extend("keep", options or {}, DEFAULTS)
  M.options = options
  local heat = require("hotfuse.heat")
  vim.lsp.config("hotfuse", {
    cmd = options.cmd,
    filetypes = { "python" },
    root_dir = function(buffer, on_found)
      on_found(root_of(buffer))
    end,
    init_options = options.settings,
    capabilities = { experimental = { hotfuse = { didChange = true, tuningProgress = true } } },
    handlers = {
      ["hotfuse/didChange"] = function(_, _, context)
        heat.refresh_all(context.client_id)
        require("hotfuse.profile").announce(context.client_id)
      end,
      ["hotfuse/tuningProgress"] = function(_, progress)
        require("hotfuse.tuning").show_progress(progress)
      end,
    },
    on_attach = function(client, buffer)
      if options.heat then
        heat.attach(client, buffer)
      end
      if options.hints then
        vim.lsp.inlay_hint.enable(true, { bufnr = buffer })
      end
    end,
  })
  vim.lsp.enable("hotfuse")
  local group = vim.api.nvim_create_augroup("hotfuse.progress", {})
  vim.api.nvim_create_autocmd("LspProgress", { group = group, callback = lazily("loop", "show_progress") })
  vim.api.nvim_create_user_command("Hotfuse", dispatch, { nargs = "+", complete = complete })
end

--- The name of the loaded profile, for a status line. Without a profile, the empty string.
function M.status()
  return require("hotfuse.profile").label
end

return M
