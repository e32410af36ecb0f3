-- Sets up the language server, the heat highlights and :Hotfuse. See :help hotfuse.
local M = {}

---@class hotfuse.Options
---@field cmd? string[]
---@field settings? table
---@field heat? boolean
---@field hints? boolean

local function lazily(module, name)
  return function(argument)
    require("hotfuse." .. module)[name](argument)
  end
end

local function on_server(command)
  return function()
    require("hotfuse.server").run(command, {})
  end
end

local subcommands = {
  cancel = on_server("cancel"),
  compare = lazily("loop", "compare"),
  hotspots = lazily("hotspots", "list"),
  next = lazily("hotspots", "next"),
  onnx = lazily("tune", "onnx"),
  previous = lazily("hotspots", "previous"),
  profile = lazily("profile", "pick"),
  record = lazily("loop", "record"),
  report = on_server("showReport"),
  tune = lazily("tune", "source"),
  verify = lazily("loop", "verify"),
}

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
  local run = subcommands[name] or function()
    require("hotfuse.server").tell(("no subcommand %q; see :help :Hotfuse"):format(name), vim.log.levels.ERROR)
  end
  run(argument ~= "" and argument or nil)
end

---@param options? hotfuse.Options
function M.setup(options)
  options = vim.tbl_extend("keep", options or {}, { cmd = { "hotfuse", "server" }, heat = true, hints = true })
  local heat = require("hotfuse.heat")
  vim.lsp.config("hotfuse", {
    cmd = options.cmd,
    filetypes = { "python" },
    root_markers = { "hotfuse.toml", "pyproject.toml", ".git" },
    init_options = options.settings,
    capabilities = { experimental = { hotfuse = { didChange = true } } },
    handlers = {
      ["hotfuse/didChange"] = function(_, _, context)
        heat.refresh_all(context.client_id)
        require("hotfuse.profile").announce(context.client_id)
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

--- The loaded profile, for a status line. Empty without one.
function M.status()
  return require("hotfuse.profile").label
end

return M
